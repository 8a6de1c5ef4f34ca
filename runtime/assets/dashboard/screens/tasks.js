// A queue's task history: find a task, see where it stands, and run waiting tasks now.

import * as paths from "../api/paths.js";
import { runMatchingNow, runTaskNow } from "../dialogs/tasks.js";
import { labelsOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, firstLine, plural } from "../lib/format.js";
import { adminButton, panel, screenHeader, timeAgo, timeDue } from "../widgets/basics.js";
import { commonQuery, filterBar, filterChip, selectFilter } from "../widgets/filters.js";
import { taskHref } from "../widgets/links.js";
import { gapsWarning, loaded } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { STATE_TONES, WAIT_REASONS, isWaiting, stateBadge } from "../widgets/states.js";
import { clamped, labelColumns, partnerColumn, rowLink, subline, table } from "../widgets/table.js";

/** @import { Task, Tasks } from "../api/types/tasks.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Address } from "../lib/address.js" */
/** @import { Option } from "../widgets/filters.js" */

/** In the address, this state stands for scheduled, retrying and held together. */
const ANY_WAIT = "waiting";

/** @type {Option[]} */
const STATE_OPTIONS = [
  ["", "Any"],
  [ANY_WAIT, "Waiting"],
  ...Object.keys(STATE_TONES).map((state) => /** @type {Option} */ ([state, capitalize(state)])),
];

/** @type {Record<string, string>} */
const RECORD_NOTES = {
  unusual: "This queue's history leaves out tasks that simply succeed at their first run.",
  none: "This queue keeps no history of its tasks.",
};

/**
 * Returns the filters that the list shares with running tasks now.
 * @param {Address} address
 */
function taskFilter(address) {
  const { partner, taskType } = commonQuery(address);
  const { id, waitReason, route } = address;
  const state = address.state === ANY_WAIT ? "" : address.state;
  return { id, state, waitReason, partner, taskType, route, labels: labelsOf(address) };
}

/** @param {QueuePage} page */
export function tasksScreen(page) {
  const { address, queue } = page;
  const read = page.read(
    paths.tasks(queue.name, {
      ...commonQuery(address),
      ...taskFilter(address),
      ...pageQuery(address),
      search: address.q.trim(),
      waiting: address.state === ANY_WAIT,
    }),
  );
  const total = read.data?.total;
  return [
    screenHeader("Tasks", `What happened to each task of ${queue.name}, with the latest change first.`),
    filterBar(page, {
      search: "Search ids, reasons and labels",
      extra: [
        selectFilter(address, "state", "State", STATE_OPTIONS),
        selectFilter(address, "waitReason", "Waits for", [["", "Any"], ...Object.entries(WAIT_REASONS)]),
        filterChip(address, "route", "Route"),
        filterChip(address, "id", "Id"),
      ],
    }),
    panel(
      { id: "list", title: total ? plural(total, "task") : undefined, actions: runAllButton(page) },
      loaded(read, (reply) => [gapsWarning(reply.gaps), taskList(page, reply)]),
    ),
    read.data && h("p.quiet", RECORD_NOTES[read.data.record]),
  ];
}

/**
 * The host cannot choose waiting tasks by text, and reads a period differently from the list. With
 * either filter, the button would run other tasks than those shown.
 * @param {QueuePage} page
 */
function runAllButton(page) {
  const { state, waitReason, q, since, until } = page.address;
  const listsWaiting = state === ANY_WAIT || isWaiting(state) || waitReason !== "";
  if (!listsWaiting || q.trim() || since || until) return null;
  return adminButton(page, "Run these now…", () => runMatchingNow(page, taskFilter(page.address)));
}

/**
 * @param {QueuePage} page
 * @param {Tasks} reply
 */
function taskList(page, { tasks, total }) {
  const { address, queue } = page;
  if (tasks.length === 0) return emptyList(address, "task", "A task appears here once it has a history.");

  /** @param {Task} task */
  const nameCell = ({ id, partner, taskType }) => [rowLink(taskHref(queue.name, id, partner), id), subline(taskType)];
  /** @param {Task} task */
  const stateCell = ({ state, nextRunAt }) => [
    stateBadge(state),
    subline(nextRunAt && ["next run ", timeDue(nextRunAt)]),
  ];
  /** @param {Task} task */
  const runButton = (task) => isWaiting(task.state) && adminButton(page, "Run now…", () => runTaskNow(page, task));
  const rows = table({
    rows: tasks,
    key: (task) => JSON.stringify([task.id, task.partner]),
    columns: [
      { heading: "Task", kind: "title", cell: nameCell },
      { heading: "State", kind: "state", cell: stateCell },
      { heading: "Why", kind: "text", cell: ({ reason }) => clamped(reason && firstLine(reason)) },
      partnerColumn(page),
      ...labelColumns(queue),
      { heading: "Changed", kind: "time", cell: (task) => timeAgo(task.updatedAt) },
      tasks.some(runButton) && { heading: "Actions", kind: "actions", cell: runButton },
    ],
  });
  return [rows, pager(address, tasks.length, total)];
}
