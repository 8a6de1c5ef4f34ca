// The Logs tab, which lists the lines of failed runs, and this replica's latest other lines.

import * as api from "./api.js";
import { setContent } from "./dom.js";
import { pageQuery, showPager } from "./paging.js";
import { emptyState, table, timeAgo } from "./widgets.js";

/** @import { LogLine } from "./types.js" */
/** @import { Render, View } from "./view.js" */
/** @import { Column } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["When", "time"],
  ["Level", "number"],
  ["Plugin", "name"],
  ["Partner", "name"],
  ["Task", "name optional"],
  ["Text", "wrap"],
];

/**
 * @param {View} view
 * @returns {Promise<Render>}
 */
export async function loadLogs(view) {
  const { lines, total } = /** @type {{lines: LogLine[], total: number}} */ (await api.get(["logs"], pageQuery(view)));
  return () => {
    const rows = lines.map((line) => [timeAgo(line.at), line.level, line.plugin, line.partner, line.task, line.text]);
    const ifEmpty = emptyState("No lines", "What plugins log appears here.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
    showPager(view, rows.length, total);
  };
}
