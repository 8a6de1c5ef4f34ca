// A queue's dead letters, with the actions on one, on some and on all of them.

import * as paths from "../api/paths.js";
import { figuresOf } from "../app/page.js";
import { archiveMatching, dryRun, process, purge, redrive, retryMatching } from "../dialogs/bulk.js";
import { archiveLetters, letterName, retryLetters } from "../dialogs/letters.js";
import { isFiltered, labelsOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { firstLine, plural } from "../lib/format.js";
import { actionButton, adminButton, panel, screenHeader, tag, timeAgo } from "../widgets/basics.js";
import { commonQuery, filterBar, filterChip, selectFilter } from "../widgets/filters.js";
import { letterHref } from "../widgets/links.js";
import { loaded, replyWarning } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { clamped, labelColumns, partnerColumn, rowLink, selectionBar, subline, table } from "../widgets/table.js";

/** @import { Letter, Letters } from "../api/types/letters.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Address } from "../lib/address.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Option } from "../widgets/filters.js" */

const FILTER_NAMES_INTERVAL_MS = 30_000;

/**
 * Returns the address's filter. The list and the actions on it both use this, so they cannot differ.
 * @param {Address} address
 */
export function letterFilter(address) {
  const { q, category, group, route, plugin } = address;
  const labels = labelsOf(address);
  return paths.withoutBlanks({ ...commonQuery(address), search: q.trim(), category, group, route, plugin, labels });
}

/**
 * @param {QueuePage} page
 * @param {Child} [extra]
 */
export function letterFilterBar(page, extra) {
  const { address, queue } = page;
  const options = { intervalMs: FILTER_NAMES_INTERVAL_MS };
  const categories = Object.keys(page.read(paths.stats(queue.name), options).data?.categories ?? {});
  const groups = address.group ? page.read(paths.groups(queue.name, { group: address.group }), options) : undefined;
  return filterBar(page, {
    search: "Search reasons, bodies and headers",
    extra: [
      selectFilter(address, "category", "Category", [
        ["", "Any"],
        ...categories.map((name) => /** @type {Option} */ ([name, name])),
      ]),
      extra,
      filterChip(address, "group", "Group", groups?.data?.groups[0]?.name ?? "One failure group"),
      filterChip(address, "route", "Route"),
      filterChip(address, "plugin", "Plugin"),
    ],
  });
}

/** @param {{byWords: boolean, total: number}} reply */
export function wordsNote({ byWords, total }) {
  return (
    byWords && total > 0 && h("p.panel-body.quiet", "No letter has this exact text. These have each of its words.")
  );
}

/** @param {QueuePage} page */
export function lettersScreen(page) {
  const { address, queue, session } = page;
  const order = address.order === "oldest" ? "oldest" : "newest";
  const filter = letterFilter(address);
  // An action on the list gets its exact count from a preview, so the list can do with an estimate.
  const query = { ...filter, ...pageQuery(address), order, total: filter.search ? "estimate" : undefined };
  const read = page.read(paths.letters(queue.name, query), { canRescan: true });
  const visibleIds = read.data?.messages.map(({ id }) => id) ?? [];
  const orderFilter = selectFilter(address, "order", "Order", [
    ["", "Newest first"],
    ["oldest", "Oldest first"],
  ]);
  return [
    screenHeader("Dead letters", `The messages of ${queue.name} that the host has given up on.`, queueActions(page)),
    letterFilterBar(page, orderFilter),
    panel(
      { id: "list", title: read.data && listTitle(read.data), actions: listActions(page) },
      loaded(read, (reply) => [replyWarning(reply), wordsNote(reply), letterList(page, reply)]),
    ),
    selectionBar(session, visibleIds, (letters) => [
      actionButton(page, "Retry…", () => retryLetters(page, letters), { kind: "primary" }),
      adminButton(page, "Archive…", () => archiveLetters(page, letters)),
    ]),
  ];
}

/** @param {Letters} reply */
function listTitle({ total, totalIsEstimate }) {
  if (total === 0) return undefined;
  return totalIsEstimate ? `About ${plural(total, "letter")}` : plural(total, "letter");
}

/** @param {QueuePage} page These act on the whole queue, whatever the filter. */
function queueActions(page) {
  const disabled = figuresOf(page, page.queue.name)?.letters === 0;
  return [
    adminButton(page, "Dry run", () => dryRun(page), { disabled }),
    adminButton(page, "Process…", () => process(page), { disabled }),
    adminButton(page, "Purge…", () => purge(page), { disabled, kind: "danger" }),
  ];
}

/** @param {QueuePage} page */
function listActions(page) {
  const filter = letterFilter(page.address);
  const which = isFiltered(page.address) ? "matching" : "all";
  return [
    actionButton(page, `Redrive ${which}…`, () => redrive(page, filter), { kind: "primary" }),
    actionButton(page, `Retry ${which}…`, () => retryMatching(page, filter)),
    adminButton(page, `Archive ${which}…`, () => archiveMatching(page, filter)),
  ];
}

/**
 * @param {QueuePage} page
 * @param {Letters} reply
 */
function letterList(page, { messages, total, totalIsEstimate }) {
  const { address, queue, session, caller } = page;
  if (messages.length === 0) return emptyList(address, "dead letter", "Messages that run out of attempts appear here.");

  /** @param {Letter} letter */
  const nameCell = ({ id, taskType, taskId }) => [
    rowLink(letterHref(queue.name, id), taskType ?? "(no type)"),
    subline(taskId),
  ];
  /** @param {Letter} letter */
  const categoryCell = ({ category, severity }) => h("span", { title: `Severity: ${severity}` }, tag(category));
  const letters = table({
    rows: messages,
    key: (letter) => letter.id,
    selectable: caller.role !== "viewer" && { session, name: letterName },
    columns: [
      { heading: "Task", kind: "title", cell: nameCell },
      { heading: "Reason", kind: "text", cell: (letter) => clamped(firstLine(letter.errorMessage)) },
      partnerColumn(page),
      ...labelColumns(queue),
      { heading: "Category", kind: "name", cell: categoryCell },
      { heading: "Retries", kind: "number", cell: (letter) => letter.retryCount },
      { heading: "Failed", kind: "time", cell: (letter) => timeAgo(letter.enqueuedAt) },
    ],
  });
  return [letters, pager(address, messages.length, total, { isEstimate: totalIsEstimate })];
}
