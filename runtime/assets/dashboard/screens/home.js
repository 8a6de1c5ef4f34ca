// The first screen: is anything wrong, in any queue? A partner also gets its own traffic and plugins.

import { figuresOf } from "../app/page.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { formatTime, plural, sum } from "../lib/format.js";
import { badge, count, emptyState, panel, screenHeader, unknown } from "../widgets/basics.js";
import { toneIcon } from "../widgets/icons.js";
import { queueHref } from "../widgets/links.js";
import { loaded, replyWarning } from "../widgets/loaded.js";
import { isUrgent, problemList } from "../widgets/problems.js";
import { rowLink, table } from "../widgets/table.js";
import { partnerPanels } from "./partner-home.js";

/** @import { Overview, QueueOverview } from "../api/types/host.js" */
/** @import { Page } from "../app/page.js" */

/** @param {Page} page */
export function homeScreen(page) {
  const { overview, caller, isPartner } = page;
  const description = isPartner ? `The tasks and plugins of ${caller.partner}.` : "Every queue, with the worst first.";
  return [
    screenHeader("Overview", description),
    panel(
      { id: "problems" },
      loaded(overview, (reply) => problems(page, reply)),
    ),
    overview.data && queuesPanel(page, overview.data),
    isPartner && partnerPanels(page),
  ];
}

/**
 * @param {Page} page
 * @param {Overview} reply
 */
function problems({ overview }, reply) {
  if (reply.problems.length > 0) {
    const more = reply.moreProblems > 0 && `${plural(reply.moreProblems, "lesser problem")} did not fit in this list.`;
    return [replyWarning(reply), problemList(reply.problems), more && h("p.panel-footer.quiet", more)];
  }
  if (reply.warning) return [replyWarning(reply), emptyState("It is not known whether anything is wrong")];
  if (!overview.isFresh) return emptyState(`Nothing was wrong at ${formatTime(overview.loadedAt)}`);
  return h(
    "div.all-clear",
    toneIcon("good"),
    h("div", h("h2", "Nothing needs attention"), h("p.quiet", activity(reply.queues))),
  );
}

/** @param {QueueOverview[]} queues */
function activity(queues) {
  if (queues.some(({ succeeded }) => succeeded === null)) return "The host reports no problem.";
  const succeeded = sum(queues.map((queue) => queue.succeeded ?? 0));
  return succeeded > 0
    ? `${plural(succeeded, "task")} succeeded in the last hour.`
    : "No task succeeded in the last hour.";
}

/**
 * @param {Page} page
 * @param {Overview} reply
 */
function queuesPanel(page, reply) {
  if (reply.queues.length === 0) {
    return panel({ title: "Queues" }, emptyState("No queue has anything yet", "A queue appears with its first task."));
  }
  // The problems come sorted, so a queue's first problem is its worst.
  /** @param {QueueOverview} queue */
  const worstOf = (queue) => reply.problems.find((problem) => problem.queue === queue.name);
  /** @param {QueueOverview} queue */
  const rank = (queue) => [...reply.problems, undefined].indexOf(worstOf(queue));
  /** @type {(queue: QueueOverview, state: string) => string} */
  const tasksHref = ({ name }, state) => href({ queue: name, tab: "tasks", state });

  const queues = table({
    rows: reply.queues.toSorted((first, second) => rank(first) - rank(second)),
    key: (queue) => queue.name,
    columns: [
      { heading: "Queue", kind: "title", cell: ({ name }) => rowLink(queueHref(name), name) },
      { heading: "State", kind: "state", cell: (queue) => queueState(page, reply, queue.name) },
      !page.isPartner && { heading: "Ready", kind: "number", cell: (queue) => count(queue.ready) },
      { heading: "Held", kind: "number", cell: (queue) => count(queue.held, tasksHref(queue, "held")) },
      { heading: "Retrying", kind: "number", cell: (queue) => count(queue.retrying, tasksHref(queue, "retrying")) },
      {
        heading: "Dead letters",
        kind: "number",
        cell: (queue) => count(queue.letters, href({ queue: queue.name, tab: "groups" })),
      },
      { heading: "Succeeded, last hour", kind: "number", cell: (queue) => count(queue.succeeded) },
      { heading: "Failed runs, last hour", kind: "number", cell: (queue) => count(queue.failed) },
    ],
  });
  const title = page.overview.isFresh ? "Queues" : `Queues, as of ${formatTime(page.overview.loadedAt)}`;
  return panel({ id: "queues", title }, queues);
}

/**
 * A queue is not called normal while the host as a whole has an outage, or while a figure is missing.
 * @param {Page} page
 * @param {Overview} reply
 * @param {string} name
 */
function queueState(page, { problems, moreProblems, warning }, name) {
  const own = problems.filter(({ queue }) => queue === name);
  const urgent = own.filter(isUrgent);
  if (urgent[0]) return badge(urgent[0].severity, plural(urgent.length, "problem"));

  const hasOutage = problems.some(({ kind, severity }) => kind === "component" && severity === "critical");
  if (hasOutage) return badge("critical", "Outage");
  if (own.length > 0) return badge("notice", plural(own.length, "notice"));

  const isComplete = !warning && moreProblems === 0 && figuresOf(page, name)?.letters !== null;
  const isKnown = page.overview.isFresh && isComplete;
  return isKnown ? badge("good", "Normal") : unknown();
}
