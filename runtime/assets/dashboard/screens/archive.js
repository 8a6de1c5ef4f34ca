// The letters that have become files, and their way back.

import * as paths from "../api/paths.js";
import { letterName } from "../dialogs/letters.js";
import { restoreFiles } from "../dialogs/tasks.js";
import { hrefWith, labelsOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { firstLine, plural } from "../lib/format.js";
import { adminButton, emptyState, linkButton, panel, screenHeader, tag, timeAgo } from "../widgets/basics.js";
import { commonQuery, filterBar, queueFilter, textFilter } from "../widgets/filters.js";
import { fileHref } from "../widgets/links.js";
import { loaded, replyWarning } from "../widgets/loaded.js";
import { PAGE_SIZE, emptyList } from "../widgets/paging.js";
import { clamped, labelColumns, partnerColumn, rowLink, selectionBar, subline, table } from "../widgets/table.js";

/** @import { Archive, ArchiveEntry } from "../api/types/letters.js" */
/** @import { Page } from "../app/page.js" */

/** A search opens many files on the host, so the list is read again less often than the others. */
const INTERVAL_MS = 30_000;

/** @param {Page} page */
export function archiveScreen(page) {
  const { address, session } = page;
  const query = {
    ...commonQuery(address),
    queue: address.queue,
    category: address.category.trim(),
    search: address.q.trim(),
    labels: labelsOf(address),
    limit: PAGE_SIZE,
    after: address.after,
  };
  const read = page.read(paths.archive(query), { intervalMs: INTERVAL_MS });
  const visibleFiles = read.data?.files.map(({ file }) => file) ?? [];
  return [
    screenHeader("Archive", "The letters that have left a dead-letter queue as files, with the newest first."),
    filterBar(page, {
      search: "Search reasons, bodies and headers",
      extra: [textFilter(address, "category", "Category"), queueFilter(page)],
    }),
    panel(
      { id: "list" },
      loaded(read, (reply) => [replyWarning(reply), fileList(page, reply), footer(page, reply)]),
    ),
    selectionBar(session, visibleFiles, (entries) =>
      adminButton(page, "Restore…", () => restoreFiles(page, entries), { kind: "primary" }),
    ),
  ];
}

/**
 * @param {Page} page
 * @param {Archive} reply
 */
function fileList(page, { files, next }) {
  const { address, queue, session, caller } = page;
  if (files.length === 0) {
    if (next) return emptyState("Nothing matches so far", "The host has not searched the older files yet.");
    return emptyList(address, "archived letter", "A letter comes here when it expires, or when you archive it.", {
      spansQueues: true,
    });
  }
  /** @param {ArchiveEntry} entry */
  const nameCell = ({ file, taskType, taskId }) => [rowLink(fileHref(file), taskType ?? "(no type)"), subline(taskId)];
  return table({
    rows: files,
    key: (entry) => entry.file,
    selectable: caller.role === "admin" && { session, name: letterName },
    columns: [
      { heading: "Task", kind: "title", cell: nameCell },
      { heading: "Reason", kind: "text", cell: ({ reason }) => clamped(reason && firstLine(reason)) },
      !queue && { heading: "Queue", kind: "name", cell: (entry) => entry.queue },
      partnerColumn(page),
      ...labelColumns(queue),
      { heading: "Category", kind: "name", cell: ({ category }) => category && tag(category) },
      { heading: "Archived", kind: "time", cell: (entry) => timeAgo(entry.archivedAt) },
    ],
  });
}

/**
 * The host searches for a few seconds at a time, so a page can be short and still not be the last.
 * @param {Page} page
 * @param {Archive} reply
 */
function footer({ address }, { files, next }) {
  if (files.length === 0 && !next) return null;
  return h(
    "div.panel-footer",
    { id: "pages" },
    h("p.quiet", `${plural(files.length, "file")} on this page`),
    h(
      "div.row",
      address.after && linkButton(hrefWith({}), "Newest"),
      next && linkButton(hrefWith({ after: next }), files.length < PAGE_SIZE ? "Search further" : "Older"),
    ),
  );
}
