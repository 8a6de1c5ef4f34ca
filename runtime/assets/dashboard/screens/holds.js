// Why a queue's tasks wait: its pauses and open breakers, the tasks that wait for each reason, and
// what each lane has in flight.

import * as paths from "../api/paths.js";
import { pause, resume, scopeName } from "../dialogs/holds.js";
import { runMatchingNow } from "../dialogs/tasks.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, formatNumber, sentence } from "../lib/format.js";
import { adminButton, badge, count, emptyState, panel, screenHeader, timeAgo, timeDue } from "../widgets/basics.js";
import { partnerFilter } from "../widgets/filters.js";
import { gapsWarning, loaded } from "../widgets/loaded.js";
import { stateBadge, waitReasonName } from "../widgets/states.js";
import { partnerColumn, rowLink, subline, table } from "../widgets/table.js";

/** @import { Holds, LaneLoad, Waiting, WaitingGroup } from "../api/types/tasks.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Child } from "../lib/dom.js" */

/** @param {QueuePage} page */
export function holdsScreen(page) {
  const { queue } = page;
  const read = page.read(paths.holds(queue.name));
  const partner = page.address.partner.trim();
  const lanes = read.data?.loads.filter((lane) => !partner || lane.partner === partner) ?? [];
  const filter = partnerFilter(page);
  return [
    screenHeader(
      "Holds",
      `Why the tasks of ${queue.name} wait. A held task spends no attempt.`,
      queue.consumed && adminButton(page, "Pause…", () => pause(page)),
    ),
    filter && h("div.filters", { role: "search" }, filter),
    panel(
      { id: "list", title: "Pauses and open breakers" },
      loaded(read, (reply) => holdTable(page, reply, partner)),
    ),
    waitingPanel(page, "Waiting tasks"),
    lanes.length > 0 &&
      panel(
        { title: "In flight on this replica" },
        loaded(read, () => laneTable(page, lanes)),
      ),
  ];
}

/**
 * @param {QueuePage} page
 * @param {Holds} reply
 * @param {string} partner A hold of every partner applies to this partner too.
 */
function holdTable(page, { pauses, breakers }, partner) {
  const holds = [
    ...breakers.map((hold) => ({ ...hold, waitReason: "breaker-open" })),
    ...pauses.map((hold) => ({ ...hold, waitReason: "paused" })),
  ].filter((hold) => !partner || hold.partner === null || hold.partner === partner);
  if (holds.length === 0) return emptyState("Nothing is paused, and no breaker is open");

  /** @typedef {(typeof holds)[number]} Row */
  /** @param {Row} hold */
  const isPause = (hold) => hold.waitReason === "paused";
  /** @param {Row} hold */
  const tasksHref = ({ route, partner, waitReason }) =>
    href({ queue: page.queue.name, tab: "tasks", route, partner, waitReason });
  /** @param {Row} hold */
  const resumeButton = (hold) => isPause(hold) && adminButton(page, "Resume…", () => resume(page, hold));
  return table({
    rows: holds,
    key: (hold) => JSON.stringify([hold.waitReason, hold.route, hold.partner]),
    columns: [
      {
        heading: "Applies to",
        kind: "title",
        cell: (hold) => h("strong", capitalize(scopeName(hold), [hold.partner])),
      },
      {
        heading: "Hold",
        kind: "state",
        cell: (hold) => badge(isPause(hold) ? "notice" : "warning", waitReasonName(hold.waitReason)),
      },
      { heading: "Why", kind: "text", cell: ({ reason, by }) => [sentence(reason), subline(by && `Paused by ${by}`)] },
      { heading: "Held", kind: "number", cell: (hold) => count(hold.held, tasksHref(hold)) },
      { heading: "Since", kind: "time", cell: (hold) => timeAgo(hold.since) },
      holds.some(resumeButton) && { heading: "Actions", kind: "actions", cell: resumeButton },
    ],
  });
}

/**
 * @param {QueuePage} page
 * @param {string} title
 * @param {Child} [actions]
 */
export function waitingPanel(page, title, actions) {
  const read = page.read(paths.waiting(page.queue.name, { partner: page.address.partner.trim() }));
  return panel(
    { title, actions },
    loaded(read, (reply) => [gapsWarning(reply.gaps), waitingTable(page, reply)]),
  );
}

/**
 * @param {QueuePage} page
 * @param {Waiting} reply
 */
function waitingTable(page, { waiting, record }) {
  if (record === "none") return emptyState("Waiting tasks are not counted", "This queue keeps no history.");
  if (waiting.length === 0) return emptyState("No task is waiting");

  /** @param {WaitingGroup} group */
  const tasksHref = ({ partner, state, waitReason }) =>
    href({ queue: page.queue.name, tab: "tasks", partner, state, waitReason });
  /** @param {WaitingGroup} group */
  const nextRunCell = ({ nextRunAt, overdue }) => [
    nextRunAt && timeDue(nextRunAt),
    overdue > 0 && h("div", badge("warning", `${formatNumber(overdue)} overdue`)),
  ];
  /** @param {WaitingGroup} group */
  const runButton = ({ partner, state, waitReason }) =>
    adminButton(page, "Run now…", () => runMatchingNow(page, { partner, state, waitReason }));
  return table({
    rows: waiting,
    key: tasksHref,
    columns: [
      {
        heading: "Reason",
        kind: "title",
        cell: (group) => rowLink(tasksHref(group), waitReasonName(group.waitReason)),
      },
      { heading: "State", kind: "state", cell: (group) => stateBadge(group.state) },
      partnerColumn(page),
      { heading: "Tasks", kind: "number", cell: (group) => count(group.count) },
      { heading: "Oldest", kind: "time", cell: (group) => timeAgo(group.since) },
      { heading: "Next run", kind: "state", cell: nextRunCell },
      !page.isPartner && { heading: "Actions", kind: "actions", cell: runButton },
    ],
  });
}

/**
 * @param {QueuePage} page
 * @param {LaneLoad[]} lanes
 */
function laneTable(page, lanes) {
  /** @param {LaneLoad} lane */
  const slowBadge = (lane) => lane.slow && badge("warning", "Slow");
  return table({
    rows: lanes,
    key: (lane) => JSON.stringify([lane.route, lane.partner]),
    columns: [
      { heading: "Route", kind: "title", cell: (lane) => lane.route },
      partnerColumn(page),
      lanes.some(slowBadge) && { heading: "State", kind: "state", cell: slowBadge },
      { heading: "Running", kind: "number", cell: (lane) => count(lane.running) },
      { heading: "Waiting for a slot", kind: "number", cell: (lane) => count(lane.waiting) },
    ],
  });
}
