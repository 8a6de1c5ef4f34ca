// The record that a tracked route keeps for each key, so that it can skip duplicates.

import * as paths from "../api/paths.js";
import { resetTrackers, trackerName } from "../dialogs/tasks.js";
import { labelsOf } from "../lib/address.js";
import { capitalize, firstLine, formatNumber } from "../lib/format.js";
import { adminButton, panel, screenHeader, timeAgo } from "../widgets/basics.js";
import { commonQuery, filterBar, selectFilter } from "../widgets/filters.js";
import { trackerHref } from "../widgets/links.js";
import { loaded } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { trackerBadge } from "../widgets/states.js";
import { clamped, labelColumns, partnerColumn, rowLink, selectionBar, subline, table } from "../widgets/table.js";

/** @import { Tracker, Trackers } from "../api/types/tasks.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Option } from "../widgets/filters.js" */

/** @param {QueuePage} page */
export function trackersScreen(page) {
  const { address, queue, session } = page;
  const read = page.read(
    paths.trackers({
      ...commonQuery(address),
      ...pageQuery(address),
      queue: queue.name,
      key: address.q.trim(),
      status: address.status,
      labels: labelsOf(address),
    }),
  );
  const stats = page.read(paths.stats(queue.name)).data;
  /** @param {number} count */
  const countIfKnown = (count) => (stats?.warning ? "" : ` (${formatNumber(count)})`);
  const counts = Object.entries(stats?.trackers ?? {});
  /** @type {Option[]} */
  const statuses = counts.map(([status, count]) => [status, capitalize(status) + countIfKnown(count)]);
  const visibleIds = read.data?.trackers.map(({ id }) => id) ?? [];
  return [
    screenHeader("Trackers", `One record for each key of ${queue.name}, by which duplicates are skipped.`),
    filterBar(page, {
      search: "Find a key by one of its values",
      extra: selectFilter(address, "status", "Status", [["", "Any"], ...statuses, ["stuck", "Stuck"]]),
    }),
    panel(
      { id: "list" },
      loaded(read, (reply) => trackerList(page, reply)),
    ),
    selectionBar(session, visibleIds, (trackers) => adminButton(page, "Reset…", () => resetTrackers(page, trackers))),
  ];
}

/**
 * @param {QueuePage} page
 * @param {Trackers} reply
 */
function trackerList(page, { trackers, total }) {
  const { address, queue, session, caller } = page;
  if (trackers.length === 0) return emptyList(address, "tracker", "A tracked route keeps one for each key.");

  /** @param {Tracker} tracker */
  const keyCell = ({ id, key, taskType }) => [rowLink(trackerHref(queue.name, id), key.join(", ")), subline(taskType)];
  const rows = table({
    rows: trackers,
    key: (tracker) => tracker.id,
    selectable: caller.role === "admin" && { session, name: trackerName },
    columns: [
      { heading: "Key", kind: "title", cell: keyCell },
      { heading: "Status", kind: "state", cell: trackerBadge },
      { heading: "Last error", kind: "text", cell: ({ lastError }) => clamped(lastError && firstLine(lastError)) },
      partnerColumn(page),
      ...labelColumns(queue),
      { heading: "Runs", kind: "number", cell: (tracker) => tracker.attempts },
      { heading: "Changed", kind: "time", cell: (tracker) => timeAgo(tracker.updatedAt) },
    ],
  });
  return [rows, pager(address, trackers.length, total)];
}
