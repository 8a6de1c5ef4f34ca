// The small parts from which screens and dialogs are made.

import { h } from "../lib/dom.js";
import { formatAge, formatDateTime, formatDue, formatNumber, formatTime, sentence } from "../lib/format.js";
import { toneIcon } from "./icons.js";

/** @import { Page } from "../app/page.js" */
/** @import { Child } from "../lib/dom.js" */

/** @typedef {"good" | "notice" | "warning" | "critical" | "neutral"} Tone */
/** @typedef {{kind?: "primary" | "danger" | "plain", disabled?: boolean, title?: string}} ButtonOptions */

/**
 * @param {string} title
 * @param {Child} [description]
 * @param {Child} [actions]
 */
export function screenHeader(title, description, actions) {
  return h("div.screen-header", h("div", h("h1", title), h("p.quiet", description)), h("div.row", actions));
}

/**
 * A panel takes the focus when the control in it that had the focus goes away.
 * @param {{title?: Child, actions?: Child, id?: string, key?: string}} options
 * @param {Child[]} content
 */
export function panel({ title, actions, id, key }, ...content) {
  const header = title && h("div.panel-header", h("h2", title), h("div.row", actions));
  return h("section.panel", { id, key, tabindex: -1 }, header, content);
}

/**
 * A titled part of the drawer, or of a panel.
 * @param {Child} title
 * @param {Child[]} content
 */
export const section = (title, ...content) => h("section.stack.tight", h("h3", title), content);

/**
 * @param {string} title
 * @param {Child} [advice]
 */
export const emptyState = (title, advice) => h("div.empty", h("p", h("strong", title)), h("p.quiet", advice));

/**
 * @param {Tone} tone
 * @param {Child[]} content
 */
export const callout = (tone, ...content) => h("div.callout", { class: tone }, toneIcon(tone), h("p", content));

/**
 * @param {Tone} tone
 * @param {string} label
 */
export const badge = (tone, label) => h("span.badge", { class: tone }, toneIcon(tone), label);

/** @param {Child} label */
export const tag = (label) => h("span.tag", label);

/**
 * @param {string} href
 * @param {Child[]} content
 */
export const link = (href, ...content) => h("a", { href }, content);

/**
 * @param {string} href
 * @param {Child[]} content
 */
export const linkButton = (href, ...content) => h("a.button", { href }, content);

/**
 * @param {string} label
 * @param {() => void} onclick
 * @param {ButtonOptions} [options]
 */
export function button(label, onclick, { kind, disabled, title } = {}) {
  return h("button", { type: "button", class: kind, disabled, title, onclick }, label);
}

/**
 * A button for an action that an admin or a partner may take. A viewer sees it disabled.
 * @param {Page} page
 * @param {string} label
 * @param {() => void} onclick
 * @param {ButtonOptions} [options]
 */
export function actionButton(page, label, onclick, options) {
  const readOnly = page.caller.role === "viewer" && { disabled: true, title: "Your token can only read" };
  return button(label, onclick, { ...options, ...readOnly });
}

/**
 * A button for an action that only an admin may take. A partner does not see it.
 * @type {(...parameters: Parameters<typeof actionButton>) => Child}
 */
export const adminButton = (page, ...rest) => !page.isPartner && actionButton(page, ...rest);

/**
 * Lists names with their values, and leaves out each name that has no value.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const present = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    present.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/**
 * Shows a message from the host as a sentence. The host puts commands and settings in backticks.
 * @param {string} message
 * @param {(string | null)[]} [names] The message may start with one of these.
 */
export function prose(message, names) {
  const parts = sentence(message, names).split(/`([^`]+)`/);
  return parts.map((part, index) => (index % 2 === 1 ? h("code", part) : part));
}

/** @param {string} text The block takes the focus, so that the keyboard can scroll it. */
export const codeBlock = (text) => h("pre", { tabindex: 0 }, text);

/**
 * @param {Child} summary
 * @param {Child[]} content
 */
export const disclosure = (summary, ...content) => h("details", h("summary", summary), content);

export const unknown = () => h("span.quiet", "unknown");

/**
 * Shows a count, as a link to what it counts unless it is 0. Null is unknown, and is never shown as 0.
 * @param {number | null | undefined} value
 * @param {string} [href]
 */
export function count(value, href) {
  if (value === null || value === undefined) return unknown();
  if (value === 0) return h("span.quiet", "0");
  return href ? link(href, formatNumber(value)) : formatNumber(value);
}

/**
 * Returns a function that shows a time in some format, with the whole time as its tooltip.
 * @param {(time: string) => string} format
 * @returns {(time: string | null) => Child}
 */
function timeIn(format) {
  return (time) => (time ? h("time", { datetime: time, title: formatDateTime(time) }, format(time)) : unknown());
}

export const timeAgo = timeIn(formatAge);
export const timeDue = timeIn(formatDue);
export const timeOfDay = timeIn(formatTime);
export const timeAndAge = timeIn((time) => `${formatTime(time)} (${formatAge(time)})`);
