// The Dead letters tab, which lists a page of a queue's dead letters.

import * as api from "./api.js";
import { el, setContent } from "./dom.js";
import { pageQuery, showPager } from "./paging.js";
import { SELECT_ALL_ID } from "./selection.js";
import { hrefWith } from "./view.js";
import { emptyState, table, timeAgo } from "./widgets.js";

/** @import { Letter } from "./types.js" */
/** @import { Render, View } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @typedef {"newest" | "oldest"} Order */

/**
 * @param {View} view
 * @param {object} options
 * @param {boolean} options.mayChange
 * @param {boolean} options.rescan If this is true, the host first reads the queue again.
 * @returns {Promise<Render>}
 */
export async function loadLetters(view, { mayChange, rescan }) {
  const order = view.order === "oldest" ? "oldest" : "newest";
  const query = {
    ...pageQuery(view),
    order,
    search: view.q,
    category: view.category,
    group: view.group,
    refresh: String(rescan),
  };
  const { messages, total } = await api.getLetters(view.queue, query);
  return () => {
    setContent("list", messages.length > 0 ? lettersTable(messages, order, mayChange) : noLetters(view, total));
    setContent(
      "chips",
      view.category && filterChip("category", view.category, "Show all categories"),
      view.group && filterChip("group", "One group", "Show all groups"),
    );
    showPager(view, messages.length, total);
  };
}

/**
 * @param {Letter[]} letters
 * @param {Order} order
 * @param {boolean} mayChange
 */
function lettersTable(letters, order, mayChange) {
  const selectAll = el("input", {
    type: "checkbox",
    id: SELECT_ALL_ID,
    disabled: !mayChange,
    ariaLabel: "Select all on this page",
  });
  /** @type {Column[]} */
  const columns = [
    [selectAll, "pick"],
    ["#", "number optional"],
    ["Task type", "long"],
    ["Partner", "name"],
    ["Category", "name"],
    [sortLink(order), "time"],
    ["Retries", "number optional"],
    ["Reason"],
  ];
  const rows = letters.map((letter) => letterRow(letter, mayChange));
  return table(columns, rows, { className: "letter" });
}

/**
 * Makes the heading that shows the list's order and reverses it.
 * @param {Order} order
 */
function sortLink(order) {
  const href = hrefWith({ order: order === "newest" ? "oldest" : "" });
  const arrow = order === "newest" ? "↓" : "↑";
  return el("a", { id: "sort", href, title: "Reverse the order" }, `Failed ${arrow}`);
}

/**
 * @param {Letter} letter
 * @param {boolean} mayChange
 * @returns {Row}
 */
function letterRow(letter, mayChange) {
  const { id, position, severity } = letter;
  const checkbox = el("input", {
    type: "checkbox",
    id: `pick-${id}`,
    value: id,
    disabled: !mayChange,
    ariaLabel: `Select letter ${position ?? id}`,
  });
  const [firstLineOfReason] = letter.errorMessage.split("\n");
  return [
    checkbox,
    el("span", { className: "quiet" }, position),
    el("a", { id: `open-${id}`, href: hrefWith({ letter: id }) }, letter.taskType ?? "(no type)"),
    letter.partner,
    el("span", { className: `chip severity-${severity}`, title: `Severity: ${severity}` }, letter.category),
    timeAgo(letter.enqueuedAt),
    letter.retryCount,
    firstLineOfReason,
  ];
}

/**
 * Explains an empty page. Either the queue has no dead letters, or the view shows none of them.
 * @param {View} view
 * @param {number} total
 */
function noLetters(view, total) {
  const isFiltered = view.q !== "" || view.category !== "" || view.group !== "";
  if (isFiltered || total > 0) {
    const href = hrefWith({ q: "", category: "", group: "" });
    return emptyState("No letter matches", el("a", { className: "chip", href }, "Show all"));
  }
  return emptyState("No dead letters", "Messages that run out of attempts appear here.");
}

/**
 * Makes a chip that shows a filter which is in use. A click on the chip removes the filter.
 * @param {"category" | "group"} filter
 * @param {string} label
 * @param {string} title
 */
function filterChip(filter, label, title) {
  const href = hrefWith({ [filter]: "" });
  return el("a", { id: `clear-${filter}`, className: "chip", ariaCurrent: "true", href, title }, `${label} ×`);
}
