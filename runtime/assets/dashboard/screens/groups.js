// A queue's dead letters, grouped by the way in which they failed.

import * as paths from "../api/paths.js";
import { redrive } from "../dialogs/bulk.js";
import { FIRST_PAGE, NO_DETAIL, href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { formatAge, formatNumber, plural } from "../lib/format.js";
import { actionButton, link, panel, screenHeader, tag, timeAgo } from "../widgets/basics.js";
import { sparkline } from "../widgets/charts.js";
import { letterHref } from "../widgets/links.js";
import { loaded, replyWarning } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { rowLink, subline, table } from "../widgets/table.js";
import { letterFilter, letterFilterBar, wordsNote } from "./letters.js";

/** @import { Group } from "../api/types/letters.js" */
/** @import { QueuePage } from "../app/page.js" */

const TOP_GROUP_COUNT = 3;

/** @param {QueuePage} page */
export function groupsScreen(page) {
  const { address, queue } = page;
  const query = { ...letterFilter(address), ...pageQuery(address) };
  const read = page.read(paths.groups(queue.name, query), { canRescan: true });
  return [
    screenHeader("Failure groups", `The dead letters of ${queue.name} by cause, with the largest group first.`),
    letterFilterBar(page),
    panel(
      { id: "list" },
      loaded(read, (reply) => [
        replyWarning(reply),
        wordsNote(reply),
        groupTable(page, reply.groups),
        reply.groups.length > 0 && pager(address, reply.groups.length, reply.total),
      ]),
    ),
  ];
}

/**
 * @param {QueuePage} page
 * @param {string} title
 */
export function topGroupsPanel(page, title) {
  const queue = page.queue.name;
  const read = page.read(paths.groups(queue, { ...letterFilter(page.address), limit: TOP_GROUP_COUNT }));
  return panel(
    { title, actions: link(href({ queue, tab: "groups" }), "All failure groups") },
    loaded(read, (reply) => [replyWarning(reply), groupTable(page, reply.groups)]),
  );
}

/**
 * A group is counted under the address's filter, so its link and its redrive keep that filter.
 * @param {QueuePage} page
 * @param {Group[]} groups
 */
function groupTable(page, groups) {
  const { address, queue } = page;
  if (groups.length === 0) {
    return emptyList(address, "dead letter", "Letters that fail in the same way are shown together here.");
  }
  /** @param {Group} group */
  const lettersHref = ({ id }) =>
    href({ ...address, ...FIRST_PAGE, ...NO_DETAIL, queue: queue.name, tab: "", group: id });
  /** @param {Group} group */
  const causeCell = (group) => [
    rowLink(lettersHref(group), group.name),
    reasonList(group),
    h(
      "p.meta",
      tag(group.category),
      group.plugin && h("span", `plugin ${group.plugin}`),
      link(letterHref(queue.name, group.example.id), "Latest letter"),
    ),
  ];
  return table({
    rows: groups,
    key: (group) => group.id,
    columns: [
      { heading: "Failure", kind: "text", cell: causeCell },
      { heading: "Letters", kind: "number", cell: (group) => h("strong", formatNumber(group.count)) },
      { heading: "Last 24 hours", kind: "state", cell: (group) => [sparkline(group.hourly), subline(group.trend)] },
      {
        heading: "Latest",
        kind: "state",
        cell: ({ firstSeen, lastSeen }) => [timeAgo(lastSeen), subline(firstSeen && `first ${formatAge(firstSeen)}`)],
      },
      {
        heading: "Actions",
        kind: "actions",
        cell: ({ id }) => actionButton(page, "Redrive…", () => redrive(page, { ...letterFilter(address), group: id })),
      },
    ],
  });
}

/**
 * A group with a code can have many reasons, so each is shown with its own count.
 * @param {Group} group
 */
function reasonList({ name, reasons, reasonCount, sampled, count }) {
  const isInName = reasonCount === 1 && reasons.every(({ pattern }) => name.includes(pattern));
  if (isInName) return null;
  const items = reasons.map((reason) =>
    h("li", { key: reason.pattern }, h("span.quiet", `${formatNumber(reason.count)} × `), reason.pattern),
  );
  const remarks = [
    reasonCount > reasons.length && `and ${plural(reasonCount - reasons.length, "other reason")}`,
    sampled < count && `among the latest ${formatNumber(sampled)} letters`,
  ].filter(Boolean);
  return h("ul.reasons", items, remarks.length > 0 && h("li.quiet", remarks.join(", ")));
}
