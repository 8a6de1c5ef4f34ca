// The blocked keys of an ordered queue.

import * as paths from "../api/paths.js";
import { releaseKey } from "../dialogs/holds.js";
import { labelsOf } from "../lib/address.js";
import { adminButton, count, panel, screenHeader, timeAgo, timeDue } from "../widgets/basics.js";
import { commonQuery, filterBar } from "../widgets/filters.js";
import { taskHref } from "../widgets/links.js";
import { loaded } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { clamped, labelColumns, partnerColumn, rowLink, subline, table } from "../widgets/table.js";

/** @import { BlockedKey, Keys } from "../api/types/tasks.js" */
/** @import { QueuePage } from "../app/page.js" */

/** @param {QueuePage} page */
export function keysScreen(page) {
  const { address, queue } = page;
  const query = { ...commonQuery(address), ...pageQuery(address), key: address.q.trim(), labels: labelsOf(address) };
  const read = page.read(paths.keys(queue.name, query));
  return [
    screenHeader("Blocked keys", `The keys of ${queue.name} whose later tasks wait for their first.`),
    filterBar(page, { search: "Find a key by its whole value" }),
    panel(
      { id: "list" },
      loaded(read, (reply) => keyList(page, reply)),
    ),
  ];
}

/**
 * @param {QueuePage} page
 * @param {Keys} reply
 */
function keyList(page, { keys, total }) {
  const { address, queue } = page;
  if (keys.length === 0) {
    return emptyList(address, "blocked key", "A key is blocked while its first task waits for a retry or is held.");
  }
  /** @param {BlockedKey} blocked */
  const keyCell = ({ key, taskId, partner, taskType }) => [
    rowLink(taskHref(queue.name, taskId, partner), key),
    subline(taskType),
  ];
  /** @param {BlockedKey} blocked */
  const reasonCell = ({ reason, taskId, dueAt }) => [
    clamped(reason),
    subline([`Task ${taskId}, next run `, timeDue(dueAt)]),
  ];
  const rows = table({
    rows: keys,
    key: (blocked) => JSON.stringify([blocked.partner, blocked.key]),
    columns: [
      { heading: "Key", kind: "title", cell: keyCell },
      { heading: "Why its first task waits", kind: "text", cell: reasonCell },
      partnerColumn(page),
      ...labelColumns(queue),
      { heading: "In wait queues", kind: "number", cell: (blocked) => count(blocked.tasks) },
      { heading: "Since", kind: "time", cell: (blocked) => timeAgo(blocked.since) },
      !page.isPartner && {
        heading: "Actions",
        kind: "actions",
        cell: (blocked) => adminButton(page, "Release…", () => releaseKey(page, blocked)),
      },
    ],
  });
  return [rows, pager(address, keys.length, total)];
}
