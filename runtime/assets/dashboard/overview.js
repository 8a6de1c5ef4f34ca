// The cards at the top.

import { chart } from "./chart.js";
import { el, fill, part, status } from "./dom.js";
import { brief, duration, number } from "./format.js";
import { href } from "./view.js";

/** @import { QueueHealth, Sample, Stats } from "./api.js" */
/** @import { View } from "./view.js" */

export const CARDS = ["level", "categories", "waiting", "throughput", "depth"];

const LEVELS = { healthy: "Normal", degraded: "Warning", unhealthy: "Critical" };

/**
 * @param {number} share From 0 to 1.
 * @param {number[]} [marks]
 */
export function meter(share, marks = []) {
  const bar = el("i");
  bar.style.width = `${Math.min(share, 1) * 100}%`;
  const ticks = marks.map((mark) => {
    const tick = el("b");
    tick.style.left = `${mark * 100}%`;
    return tick;
  });
  return el("div", { className: "meter", ariaHidden: "true" }, bar, ...ticks);
}

/**
 * @param {number} count
 * @param {QueueHealth} health
 */
function showLevel(count, { threshold, critical, retentionDays }) {
  const level = count >= critical ? "unhealthy" : count >= threshold ? "degraded" : "healthy";
  const scale = critical * 1.25;
  fill(
    "level",
    el("div", { className: "figure" }, el("strong", {}, number(count)), status(level, LEVELS[level])),
    el("div", { className: level }, meter(count / scale, [threshold / scale, critical / scale])),
    el(
      "p",
      { className: "quiet" },
      `Warning at ${number(threshold)}, critical at ${number(critical)}`,
      el("br"),
      retentionDays === null ? "Kept forever" : `Archived after ${duration(retentionDays * 86_400_000)}`,
    ),
  );
}

/**
 * @param {Stats} stats
 * @param {View} view
 */
function showCategories({ categories, dlq }, view) {
  const sorted = Object.entries(categories).sort(([, a], [, b]) => b - a);
  const total = sorted.reduce((sum, [, count]) => sum + count, 0);
  const lines = sorted.map(([name, count]) => {
    const isChosen = view.category === name;
    const to = href({ tab: "", category: isChosen ? "" : name });
    const title = `${name}: ${number(count)} (${Math.round((100 * count) / total)}%)`;
    return el(
      "a",
      { id: `category-${name}`, className: "line", href: to, title, ariaCurrent: String(isChosen) },
      el("span", {}, name),
      meter(count / (sorted[0]?.[1] ?? total)),
      el("span", {}, brief(count)),
    );
  });
  fill(
    "categories",
    ...lines,
    total === 0 &&
      el("p", { className: "quiet" }, dlq.messageCount === 0 ? "Nothing has failed." : "Not available now."),
  );
}

/** @param {Stats} stats */
function showWaiting({ work, waiting, toArchive }) {
  const line = (/** @type {string} */ name, /** @type {number} */ count) =>
    el("div", { className: count === 0 ? "line quiet" : "line" }, el("span", {}, name), el("span", {}, number(count)));
  fill(
    "waiting",
    work && line(work.consumerCount === 0 ? "Ready, no consumer" : "Ready", work.messageCount),
    ...waiting.map((tier) => line(`Retry in ${duration(tier.delayMs)}`, tier.messageCount)),
    toArchive ? line("To archive", toArchive) : null,
  );
}

/** @param {Sample[]} history */
function showCharts(history) {
  const later = history.slice(1);
  const rate = (/** @type {"succeeded" | "failed"} */ counter) =>
    later.map((sample, index) => {
      const before = history[index] ?? sample;
      return ((sample[counter] - before[counter]) * 1000) / (sample.at - before.at || 1);
    });
  const depth = (/** @type {"ready" | "deadLetters" | "waiting"} */ name) => history.map((sample) => sample[name]);
  fill(
    "throughput",
    ...chart(
      later.map((sample) => sample.at),
      [
        ["Succeeded", rate("succeeded")],
        ["Failed", rate("failed")],
      ],
    ),
  );
  fill(
    "depth",
    ...chart(
      history.map((sample) => sample.at),
      [
        ["Ready", depth("ready")],
        ["Dead", depth("deadLetters")],
        ["Retrying", depth("waiting")],
      ],
    ),
  );
}

/**
 * With no figures, the last ones stay.
 * @param {View} view
 * @param {Stats | undefined} stats
 * @param {QueueHealth | undefined} health
 */
export function showOverview(view, stats, health) {
  if (stats) {
    if (health) showLevel(stats.dlq.messageCount, health);
    else if (!stats.work)
      fill("level", el("div", { className: "figure" }, el("strong", {}, number(stats.dlq.messageCount))));
    showCategories(stats, view);
    showWaiting(stats);
    showCharts(stats.history);
  }
  for (const id of CARDS.filter((id) => part(id).classList.contains("loading"))) {
    fill(id, el("p", { className: "quiet" }, "Not available now."));
  }
}
