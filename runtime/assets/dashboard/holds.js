// The Holds tab, which shows pauses, open breakers, and the messages that partners have in flight.

import * as api from "./api.js";
import { askToConfirm, reportOutcome } from "./dialog.js";
import { el, setContent } from "./dom.js";
import { actionButton, emptyState, formField, statusLabel, table, timeAgo } from "./widgets.js";

/** @import { Hold, LaneLoad, Queue } from "./types.js" */
/** @import { Render } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["State", "name"],
  ["Route", "long"],
  ["Partner", "name"],
  ["Since", "time"],
  ["Detail", "wrap"],
  ["", "time"],
];

/**
 * @param {Queue} queue
 * @param {boolean} mayPause
 * @returns {Promise<Render>}
 */
export async function loadHolds(queue, mayPause) {
  const reply = await api.get(["queues", queue.name, "holds"]);
  const { pauses, breakers, loads } = /** @type {{pauses: Hold[], breakers: Hold[], loads: LaneLoad[]}} */ (reply);
  const rows = [
    ...pauses.map((hold) => pauseRow(queue, hold, mayPause)),
    ...breakers.map(breakerRow),
    ...loads.map(laneRow),
  ];
  return () => {
    const ifEmpty = emptyState("Nothing is held", "Pauses, open breakers and slow partners appear here.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
    setContent("pages", mayPause && queue.consumed && actionButton("pause", "Pause…", () => pause(queue)));
  };
}

/**
 * @param {Queue} queue
 * @param {Hold} hold
 * @param {boolean} mayResume
 * @returns {Row}
 */
function pauseRow(queue, hold, mayResume) {
  const buttonId = `resume-${JSON.stringify([hold.route, hold.partner])}`;
  return [
    statusLabel("degraded", "Paused"),
    hold.route ?? "(all)",
    hold.partner ?? "(all)",
    timeAgo(hold.since),
    [`By ${hold.by}`, hold.reason].filter(Boolean).join(": "),
    mayResume && actionButton(buttonId, "Resume", () => resume(queue, hold)),
  ];
}

/**
 * @param {Hold} hold
 * @returns {Row}
 */
function breakerRow(hold) {
  return [statusLabel("unhealthy", "Breaker open"), hold.route, hold.partner, timeAgo(hold.since), hold.reason, null];
}

/**
 * @param {LaneLoad} lane
 * @returns {Row}
 */
function laneRow(lane) {
  return [
    lane.slow ? statusLabel("degraded", "Slow") : statusLabel("healthy", "Flowing"),
    lane.route,
    lane.partner,
    null,
    `${lane.running} running and ${lane.waiting} waiting on this replica`,
    null,
  ];
}

/**
 * Asks the user which route and partner to pause, and pauses them.
 * @param {Queue} queue
 */
async function pause(queue) {
  const routeOptions = queue.routes.map((name) => el("option", { value: name }, name));
  const routeSelect = el("select", {}, el("option", { value: "" }, "Every route"), ...routeOptions);
  const partnerInput = el("input", { placeholder: "Every partner" });
  const reasonInput = el("input");
  const body = [
    el("p", {}, "Its messages wait on every replica, and spend no attempts."),
    formField("Route", routeSelect),
    formField("Partner", partnerInput),
    formField("Reason", reasonInput),
  ];
  const confirmed = await askToConfirm(`Pause on ${queue.name}?`, body, { label: "Pause" });
  if (!confirmed) return;

  const request = {
    route: routeSelect.value || null,
    partner: partnerInput.value.trim() || null,
    reason: reasonInput.value,
  };
  await reportOutcome(api.post(["queues", queue.name, "pause"], request));
}

/**
 * @param {Queue} queue
 * @param {Hold} hold
 */
function resume(queue, { route, partner }) {
  return reportOutcome(api.post(["queues", queue.name, "resume"], { route, partner }));
}
