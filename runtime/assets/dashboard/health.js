// Shows the host's health, in the Health tab and in the header and banners of every page.

import { el, setContent, typedById } from "./dom.js";
import { capitalize } from "./format.js";
import { statusLabel, table } from "./widgets.js";

/** @import { Component, Drift, Health, Status } from "./types.js" */
/** @import { Render } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["Part", "long"],
  ["State", "name"],
  ["Detail", "wrap"],
];

/**
 * Loads the Health tab.
 * @param {Promise<Health | undefined>} healthRequest Its result is undefined for a partner.
 * @returns {Promise<Render>}
 */
export async function loadHealth(healthRequest) {
  const health = await healthRequest;
  if (!health) throw new Error("health is not for partners");
  const { dlq, ...otherComponents } = health.components;
  return () => {
    const rows = [
      ...dlq.queues.map((queue) => componentRow(queue.queueName, queue)),
      ...Object.entries(otherComponents).map(([name, component]) => componentRow(name, component)),
      ...otherComponents.broker.drift.map(driftRow),
    ];
    setContent("list", table(COLUMNS, rows));
    setContent("pages");
  };
}

/**
 * @param {string} name
 * @param {Component} component
 * @returns {Row}
 */
function componentRow(name, { status, message }) {
  return [name, statusLabel(status, capitalize(status)), capitalize(message)];
}

/**
 * @param {Drift} drift
 * @returns {Row}
 */
function driftRow({ queue, argument, actual, wanted, risk, remedy }) {
  const difference = `${argument} is ${actual ?? "unset"}, not ${wanted ?? "unset"}`;
  return [queue, "Adopted", `${difference}. Risk: ${risk}. Remedy: ${remedy}.`];
}

/**
 * Returns the health of a work queue's dead-letter queue, if it is known.
 * @param {Health | undefined} health
 * @param {string} workQueue
 */
export function queueHealth(health, workQueue) {
  return health?.components.dlq.queues.find((queue) => queue.workQueue === workQueue);
}

/**
 * Updates the banners, the host's status in the header, and the counts in the queue picker.
 * @param {Health | undefined} health
 * @param {string[]} problems These are the reasons why the page may be out of date.
 */
export function showHealthSummary(health, problems) {
  showBanners(health, problems);
  const overall = health
    ? statusLabel(health.overall, `Host ${health.overall}`)
    : statusLabel("unhealthy", "No contact");
  setContent("overall", overall);
  showCountsInQueuePicker(health);
}

/**
 * Shows a banner for each component that is not healthy, and for each problem that those banners do
 * not already state. Dead letters get no banner, because the overview shows their level.
 * @param {Health | undefined} health
 * @param {string[]} problems
 */
function showBanners(health, problems) {
  const banners = [];
  const otherProblems = new Set(problems);
  for (const [name, { status, message }] of Object.entries(health?.components ?? {})) {
    if (name === "dlq" || status === "healthy") continue;
    banners.push(banner(status, capitalize(name), message));
    otherProblems.delete(message);
  }
  for (const problem of otherProblems) {
    banners.push(banner(health ? "degraded" : "unhealthy", "Not up to date", problem));
  }
  setContent("banners", ...banners);
}

/**
 * @param {Status} status
 * @param {string} title
 * @param {string} message
 */
function banner(status, title, message) {
  return el("p", { className: `banner ${status}` }, statusLabel(status, `${title}:`), ` ${capitalize(message)}`);
}

/**
 * Adds each queue's number of dead letters to its name, if there are several queues to pick from.
 * @param {Health | undefined} health
 */
function showCountsInQueuePicker(health) {
  const { options } = typedById("queue", HTMLSelectElement);
  for (const option of options) {
    const count = queueHealth(health, option.value)?.messageCount;
    const label = count && options.length > 1 ? `${option.value} (${count})` : option.value;
    if (option.text !== label) option.text = label;
  }
}
