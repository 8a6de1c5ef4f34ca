// The Groups tab, which lists dead letters by the way in which they failed.

import { redrive } from "./actions.js";
import * as api from "./api.js";
import { el, setContent } from "./dom.js";
import { formatLetterCount, formatNumber } from "./format.js";
import { pageQuery, showPager } from "./paging.js";
import { LETTERS_TAB, hrefWith } from "./view.js";
import { actionButton, emptyState, table, timeAgo } from "./widgets.js";

/** @import { Group } from "./types.js" */
/** @import { Render, View } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["Letters", "number"],
  ["Task type", "long"],
  ["Partner", "time"],
  ["Plugin", "name spare"],
  ["Category", "time"],
  ["First", "time optional"],
  ["Last", "time"],
  ["Trend", "name optional"],
  ["Reason", "wrap"],
  ["", "time"],
];

/**
 * @param {View} view
 * @param {boolean} mayRedrive
 * @returns {Promise<Render>}
 */
export async function loadGroups(view, mayRedrive) {
  const { groups } = /** @type {{groups: Group[]}} */ (await api.get(["dlq", view.queue, "groups"], pageQuery(view)));
  return () => {
    const rows = groups.map((group) => groupRow(view.queue, group, mayRedrive));
    const ifEmpty = emptyState("No dead letters", "Letters that fail in the same way are shown together here.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
    showPager(view, rows.length);
  };
}

/**
 * @param {string} queue
 * @param {Group} group
 * @param {boolean} mayRedrive
 * @returns {Row}
 */
function groupRow(queue, group, mayRedrive) {
  const { id, count, example } = group;
  const lettersLink = el(
    "a",
    { id: `group-${id}`, className: "link", href: hrefWith({ tab: LETTERS_TAB, group: id }) },
    formatNumber(count),
  );
  const exampleLink = el(
    "a",
    { id: `open-${example.id}`, href: hrefWith({ letter: example.id }), title: example.errorMessage },
    [group.code, group.pattern].filter(Boolean).join(": "),
  );
  return [
    lettersLink,
    group.taskType,
    group.partner,
    group.plugin,
    group.category,
    group.firstSeen && timeAgo(group.firstSeen),
    group.lastSeen && timeAgo(group.lastSeen),
    trendCell(group),
    exampleLink,
    mayRedrive &&
      actionButton(`redrive-${id}`, "Redrive", () => redrive(queue, { group: id }, formatLetterCount(count))),
  ];
}

/**
 * Shows a bar for each hour's failures, followed by the trend in words.
 * @param {Group} group
 */
function trendCell({ hourly, trend }) {
  const maxCount = Math.max(1, ...hourly);
  const bars = hourly.map((count) => {
    const bar = el("i");
    bar.style.height = `${(100 * count) / maxCount}%`;
    return bar;
  });
  const barChart = el("span", { className: "bars", ariaHidden: "true" }, ...bars);
  return el("span", { title: "By the hour, over the last day" }, barChart, trend);
}
