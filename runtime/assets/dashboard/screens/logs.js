// What plugins have logged: the lines of failed runs, and this replica's latest other lines.

import * as paths from "../api/paths.js";
import { labelsOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { link, panel, screenHeader, timeOfDay } from "../widgets/basics.js";
import { commonQuery, filterBar, filterChip, queueFilter } from "../widgets/filters.js";
import { taskHref } from "../widgets/links.js";
import { loaded, replyWarning } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { levelBadge } from "../widgets/states.js";
import { labelColumns, partnerColumn, subline, table } from "../widgets/table.js";

/** @import { LogLine, Logs } from "../api/types/host.js" */
/** @import { Page } from "../app/page.js" */

/** @param {Page} page */
export function logsScreen(page) {
  const { address } = page;
  const read = page.read(
    paths.logs({
      ...commonQuery(address),
      ...pageQuery(address),
      queue: address.queue,
      plugin: address.plugin,
      task: address.id,
      search: address.q.trim(),
      labels: labelsOf(address),
    }),
  );
  return [
    screenHeader("Logs", "What plugins have logged, with the newest line first."),
    filterBar(page, {
      search: "Search the lines",
      extra: [queueFilter(page), filterChip(address, "plugin", "Plugin"), filterChip(address, "id", "Task")],
    }),
    panel(
      { id: "list" },
      loaded(read, (reply) => [replyWarning(reply), lineList(page, reply)]),
    ),
    h(
      "p.quiet",
      "The lines of failed runs are kept. Other lines have no labels, and only this replica remembers them.",
    ),
  ];
}

/**
 * @param {Page} page
 * @param {Logs} reply
 */
function lineList(page, { lines, total }) {
  if (lines.length === 0)
    return emptyList(page.address, "log line", "What plugins log appears here.", { spansQueues: true });

  /** @param {LogLine} line */
  const taskCell = ({ queue, task, partner, taskType }) => [
    queue ? link(taskHref(queue, task, partner), task) : task,
    subline(taskType),
  ];
  const rows = table({
    rows: lines,
    key: (line) => JSON.stringify([line.at, line.task, line.text]),
    columns: [
      { heading: "Text", kind: "text", cell: (line) => h("samp", line.text) },
      { heading: "Level", kind: "time", cell: (line) => levelBadge(line.level) },
      { heading: "Task", kind: "title", cell: taskCell },
      { heading: "Plugin", kind: "name", cell: (line) => line.plugin },
      partnerColumn(page),
      ...labelColumns(page.queue),
      { heading: "When", kind: "time", cell: (line) => timeOfDay(line.at) },
    ],
  });
  return [rows, pager(page.address, lines.length, total)];
}
