// Small pieces of the page that several tabs and cards share.

import { el } from "./dom.js";
import { formatAge, formatDateTime } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Status } from "./types.js" */

/**
 * A column of a table. In list.css, the class names set its width and the screens that hide it.
 * @typedef {[heading: Child, className?: string]} Column
 */

/**
 * A row of a table, with one cell for each column.
 * @typedef {Child[]} Row
 */

const STATUS_SYMBOLS = { healthy: "●", degraded: "▲", unhealthy: "■" };

/**
 * @param {Column[]} columns
 * @param {Row[]} rows
 * @param {Partial<HTMLTableRowElement>} [rowProperties] Every row of the body gets these.
 */
export function table(columns, rows, rowProperties = {}) {
  const headings = columns.map(([heading, className = ""]) => el("th", { className, scope: "col" }, heading));
  const body = el("tbody");
  for (const row of rows) {
    const cells = row.map((content, index) => tableCell(content, columns[index]));
    body.append(el("tr", rowProperties, ...cells));
  }
  return el("table", {}, el("thead", {}, el("tr", {}, ...headings)), body);
}

/**
 * Makes a cell. Its text is repeated as a tooltip, because a narrow column cuts the text short.
 * @param {Child} content
 * @param {Column | undefined} column
 */
function tableCell(content, column) {
  const [, className = ""] = column ?? [];
  const title = typeof content === "string" ? content : "";
  return el("td", { className, title }, content);
}

/**
 * Makes the message that is shown in place of a list with nothing in it.
 * @param {string} title
 * @param {Child} [detail]
 */
export function emptyState(title, detail) {
  return el("div", { className: "empty" }, el("strong", {}, title), el("p", {}, detail));
}

/**
 * Makes a paragraph of less prominent text.
 * @param {string} text
 */
export const note = (text) => el("p", { className: "quiet" }, text);

/**
 * Makes a list of names and values, and leaves out each name that has no value.
 * @param {[name: string, value: Child][]} entries
 */
export function definitionList(entries) {
  const list = el("dl");
  for (const [name, value] of entries) {
    if (value !== null && value !== undefined) list.append(el("dt", {}, name), el("dd", {}, value));
  }
  return list;
}

/**
 * Shows a status by its colour, by a symbol and in words.
 * @param {Status} status
 * @param {string} text
 */
export function statusLabel(status, text) {
  const symbol = el("span", { ariaHidden: "true" }, `${STATUS_SYMBOLS[status]} `);
  return el("span", { className: `status ${status}` }, symbol, text);
}

/**
 * Makes a horizontal bar that is partly filled.
 * @param {number} fraction The bar is empty at 0 and full at 1.
 * @param {number[]} [marks] A tick is drawn at each of these fractions.
 */
export function meter(fraction, marks = []) {
  const bar = el("i");
  bar.style.width = `${Math.min(fraction, 1) * 100}%`;
  const ticks = marks.map((mark) => {
    const tick = el("b");
    tick.style.left = `${mark * 100}%`;
    return tick;
  });
  return el("div", { className: "meter", ariaHidden: "true" }, bar, ...ticks);
}

/**
 * Shows how long ago a time was, with the exact time as a tooltip.
 * @param {string | null} time
 */
export function timeAgo(time) {
  return el("span", { title: time ? formatDateTime(time) : "" }, formatAge(time));
}

/**
 * Makes a form field from a label and its input.
 * @param {string} label
 * @param {HTMLElement} input
 */
export const formField = (label, input) => el("label", {}, el("span", {}, label), input);

/** Asks main.js to update the page, after an action that may have changed something on the host. */
export function requestUpdate() {
  dispatchEvent(new Event("changed"));
}

/**
 * Makes a small button that runs an action and then updates the page.
 * @param {string} id The id must include everything that the action depends on. A refresh keeps the
 *   old button, and so the old action, if the new button looks the same.
 * @param {string} label
 * @param {() => Promise<unknown>} action
 */
export function actionButton(id, label, action) {
  return el("button", { id, className: "small", onclick: () => action().then(requestUpdate) }, label);
}
