// The Trackers tab, which lists the row that a tracked route keeps for each key.

import * as api from "./api.js";
import { el, setContent } from "./dom.js";
import { formatNumber } from "./format.js";
import { pageQuery, showPager } from "./paging.js";
import { hrefWith } from "./view.js";
import { emptyState, statusLabel, table, timeAgo } from "./widgets.js";

/** @import { Stats, Tracker } from "./types.js" */
/** @import { Render, View } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["Key", "long"],
  ["Task type", "long"],
  ["Partner", "name"],
  ["Status", "name"],
  ["Changed", "time"],
  ["Runs", "number optional"],
  ["Last error"],
];

/**
 * @param {View} view
 * @param {Promise<Stats | undefined>} statsRequest Its reply has the count for each status.
 * @returns {Promise<Render>}
 */
export async function loadTrackers(view, statsRequest) {
  const query = { ...pageQuery(view), queue: view.queue, key: view.q, status: view.status };
  const { trackers, total } = await api.getTrackers(query);
  const stats = await statsRequest;
  return () => {
    const rows = trackers.map(trackerRow);
    const ifEmpty = emptyState("No tracker matches", "A tracked route keeps one for each key.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);

    const counts = Object.entries(stats?.trackers ?? {});
    const chips = counts.map(([status, count]) => statusChip(view, status, `${status} ${formatNumber(count)}`));
    setContent("chips", ...chips, statusChip(view, "stuck", "stuck"));
    showPager(view, rows.length, total);
  };
}

/**
 * @param {Tracker} tracker
 * @returns {Row}
 */
function trackerRow(tracker) {
  return [
    tracker.key.join(", "),
    tracker.taskType,
    tracker.partner,
    tracker.stuck ? statusLabel("degraded", "stuck") : el("span", { className: "chip" }, tracker.status),
    timeAgo(tracker.updatedAt),
    tracker.attempts,
    tracker.lastError,
  ];
}

/**
 * Makes a chip that turns the filter for one status on or off.
 * @param {View} view
 * @param {string} status
 * @param {string} label
 */
function statusChip(view, status, label) {
  const isActive = view.status === status;
  const href = hrefWith({ status: isActive ? "" : status });
  return el("a", { id: `status-${status}`, className: "chip", ariaCurrent: String(isActive), href }, label);
}
