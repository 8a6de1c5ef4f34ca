// One queue at a glance: its problems, where its tasks are, and how they have fared.

import * as paths from "../api/paths.js";
import { figuresOf } from "../app/page.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { DAY_MS, formatDuration, formatNumber, formatTime } from "../lib/format.js";
import { badge, count, emptyState, link, panel, screenHeader } from "../widgets/basics.js";
import { lineChart, meter } from "../widgets/charts.js";
import { loaded, replyWarning } from "../widgets/loaded.js";
import { problemList } from "../widgets/problems.js";
import { trafficPanel } from "../widgets/traffic.js";

/** @import { QueueLevel, Stats } from "../api/types/host.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Tone } from "../widgets/basics.js" */
/** @import { Series } from "../widgets/charts.js" */

/** @param {QueuePage} page */
export function summaryScreen(page) {
  const { queue, isPartner } = page;
  const problems = page.overview.data?.problems.filter((problem) => problem.queue === queue.name) ?? [];
  const stats = page.read(paths.stats(queue.name, { history: !isPartner }));
  return [
    screenHeader(queue.name, !queue.consumed && "Another program consumes this queue, so its runs are not counted."),
    problems.length > 0 &&
      panel(
        { id: "problems" },
        loaded(page.overview, () => problemList(problems)),
      ),
    tiles(page),
    trafficPanel(page, queue.name, "Traffic"),
    h(
      "div.columns",
      panel(
        { id: "level", title: "Dead letters", actions: link(href({ queue: queue.name }), "All letters") },
        loaded(stats, (reply) => deadLetters(page, reply)),
      ),
      !isPartner && panel({ title: "On the broker" }, loaded(stats, depths)),
    ),
    !isPartner && panel({ title: "Depth, as this replica has seen it" }, loaded(stats, depthChart)),
  ];
}

/** @param {QueuePage} page */
function tiles(page) {
  const queue = page.queue.name;
  const figures = figuresOf(page, queue);
  /** @type {(label: string, value: number | null | undefined, target?: string) => Child} */
  const tile = (label, value, target) => h("div.panel.tile", h("dt", label), h("dd", count(value, target)));
  /** @param {string} state */
  const tasksHref = (state) => href({ queue, tab: "tasks", state });
  const isStale = figures !== undefined && !page.overview.isFresh;
  return [
    isStale && h("p.quiet", `These figures are from ${formatTime(page.overview.loadedAt)}.`),
    h(
      "dl.tiles",
      !page.isPartner && tile(figures?.consumers === 0 ? "Ready, no consumer" : "Ready", figures?.ready),
      tile("Held", figures?.held, tasksHref("held")),
      tile("Retrying", figures?.retrying, tasksHref("retrying")),
      tile("Scheduled", figures?.scheduled, tasksHref("scheduled")),
      tile("Dead letters", figures?.letters, href({ queue, tab: "groups" })),
    ),
  ];
}

/**
 * @param {QueuePage} page
 * @param {Stats} stats
 */
function deadLetters(page, stats) {
  const queue = page.queue.name;
  const levels = page.isPartner ? undefined : page.read(paths.health).data?.components.dlq.queues;
  const level = levels?.find(({ workQueue }) => workQueue === queue);
  const total = stats.dlq.messageCount;
  const categories = Object.entries(stats.categories).sort(([, first], [, second]) => second - first);
  const lines = categories.map(([category, letters]) =>
    h(
      "li",
      { key: category },
      link(href({ queue, category }), category),
      meter(total, [["neutral", letters]]),
      formatNumber(letters),
    ),
  );
  return [
    replyWarning(stats),
    h(
      "div.panel-body.stack.tight",
      h("p.row", h("strong.figure", formatNumber(total)), level && levelBadge(total, level)),
      h("ul.figures", { id: "categories" }, lines),
      level && h("p.quiet", levelRules(level)),
    ),
  ];
}

/**
 * @param {number} total
 * @param {QueueLevel} level
 */
function levelBadge(total, { threshold, critical }) {
  if (total >= critical) return badge("critical", "Critical");
  return total >= threshold ? badge("warning", "Warning") : badge("good", "Normal");
}

/** @param {QueueLevel} level */
function levelRules({ threshold, critical, retentionDays }) {
  const retention =
    retentionDays === null ? "kept forever" : `archived after ${formatDuration(retentionDays * DAY_MS)}`;
  return `Warning at ${formatNumber(threshold)}, critical at ${formatNumber(critical)}. Letters are ${retention}.`;
}

/** @param {Stats} stats A wait queue has held and scheduled tasks as well as retries. */
function depths({ work, waiting, toArchive }) {
  /** @type {(label: string, value: number | null | undefined) => Child} */
  const line = (label, value) => h("li", { key: label }, h("span", label), count(value));
  return h(
    "ul.panel-body.figures",
    line("Work queue", work?.messageCount),
    line("Consumers", work?.consumerCount),
    waiting.map(({ delayMs, messageCount }) => line(`Wait queue of ${formatDuration(delayMs)}`, messageCount)),
    line("On the way to the archive", toArchive),
  );
}

/** @param {Stats} stats */
function depthChart({ history }) {
  if (history.length < 2) return emptyState("No readings yet", "This chart starts empty after a restart.");
  /** @type {(name: string, tone: Tone, depth: "ready" | "waiting" | "deadLetters") => Series} */
  const series = (name, tone, depth) => ({ name, tone, values: history.map((sample) => sample[depth]) });
  return lineChart(
    history.map(({ at }) => at),
    [
      series("Ready", "neutral", "ready"),
      series("In wait queues", "notice", "waiting"),
      series("Dead letters", "critical", "deadLetters"),
    ],
  );
}
