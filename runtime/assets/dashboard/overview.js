// The cards at the top of the page, which summarise one queue.

import { lineChart } from "./chart.js";
import { byId, el, setContent } from "./dom.js";
import { DAY_MS, formatCompact, formatDuration, formatNumber } from "./format.js";
import { LETTERS_TAB, hrefWith } from "./view.js";
import { meter, note, statusLabel } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { QueueHealth, Sample, Stats, Status } from "./types.js" */
/** @import { View } from "./view.js" */

export const CARD_IDS = ["level", "categories", "waiting", "throughput", "depth"];

const LEVEL_NAMES = { healthy: "Normal", degraded: "Warning", unhealthy: "Critical" };

/** The meter of dead letters is full at this multiple of the critical count. */
const METER_HEADROOM = 1.25;

/**
 * Fills the cards. If there are no new figures, a card keeps the ones that it last showed.
 * @param {View} view
 * @param {Stats | undefined} stats
 * @param {QueueHealth | undefined} health
 */
export function showOverview(view, stats, health) {
  if (stats) {
    if (health) {
      showLevel(stats.dlq.messageCount, health);
    } else if (!stats.work) {
      // A partner is given neither health nor the work queue's figures, and sees only the count.
      setContent("level", largeCount(stats.dlq.messageCount));
    }
    showCategories(stats, view);
    showWaiting(stats);
    showThroughput(stats.history);
    showDepth(stats.history);
  }
  for (const id of CARD_IDS) {
    if (byId(id).classList.contains("loading")) setContent(id, note("Not available now."));
  }
}

/**
 * @param {number} count
 * @param {Child} [label]
 */
function largeCount(count, label) {
  return el("div", { className: "figure" }, el("strong", {}, formatNumber(count)), label);
}

/**
 * Shows the number of dead letters against the queue's warning and critical counts.
 * @param {number} count
 * @param {QueueHealth} health
 */
function showLevel(count, health) {
  const { threshold, critical, retentionDays } = health;
  const level = levelOf(count, health);
  const fullScale = critical * METER_HEADROOM;
  const thresholds = `Warning at ${formatNumber(threshold)}, critical at ${formatNumber(critical)}`;
  const retention =
    retentionDays === null ? "Kept forever" : `Archived after ${formatDuration(retentionDays * DAY_MS)}`;
  setContent(
    "level",
    largeCount(count, statusLabel(level, LEVEL_NAMES[level])),
    el("div", { className: level }, meter(count / fullScale, [threshold / fullScale, critical / fullScale])),
    el("p", { className: "quiet" }, thresholds, el("br"), retention),
  );
}

/**
 * @param {number} count
 * @param {QueueHealth} health
 * @returns {Status}
 */
function levelOf(count, { threshold, critical }) {
  if (count >= critical) return "unhealthy";
  if (count >= threshold) return "degraded";
  return "healthy";
}

/**
 * Shows the categories, largest first. Each is a link that turns its filter on or off.
 * @param {Stats} stats
 * @param {View} view
 */
function showCategories({ categories, dlq }, view) {
  const counts = Object.values(categories);
  const total = counts.reduce((sum, count) => sum + count, 0);
  const maxCount = Math.max(...counts);
  const largestFirst = Object.entries(categories).sort(([, a], [, b]) => b - a);

  const lines = largestFirst.map(([name, count]) => {
    const isActive = view.category === name;
    const href = hrefWith({ tab: LETTERS_TAB, category: isActive ? "" : name });
    const title = `${name}: ${formatNumber(count)} (${Math.round((100 * count) / total)}%)`;
    return el(
      "a",
      { id: `category-${name}`, className: "line", href, title, ariaCurrent: String(isActive) },
      el("span", {}, name),
      meter(count / maxCount),
      el("span", {}, formatCompact(count)),
    );
  });
  const ifEmpty = note(dlq.messageCount === 0 ? "Nothing has failed." : "Not available now.");
  setContent("categories", ...lines, total === 0 && ifEmpty);
}

/**
 * Shows how many messages are in the work queue, in each wait queue and in the archive queue.
 * @param {Stats} stats
 */
function showWaiting({ work, waiting, toArchive }) {
  const lines = [];
  if (work) lines.push(countLine(work.consumerCount === 0 ? "Ready, no consumer" : "Ready", work.messageCount));
  for (const { delayMs, messageCount } of waiting) {
    lines.push(countLine(`Retry in ${formatDuration(delayMs)}`, messageCount));
  }
  if (toArchive) lines.push(countLine("To archive", toArchive));
  setContent("waiting", ...lines);
}

/**
 * @param {string} label
 * @param {number} count
 */
function countLine(label, count) {
  const className = count === 0 ? "line quiet" : "line";
  return el("div", { className }, el("span", {}, label), el("span", {}, formatNumber(count)));
}

/** @param {Sample[]} history */
function showThroughput(history) {
  // A rate needs an earlier sample, so the first sample has no point on this chart.
  const times = history.slice(1).map((sample) => sample.at);
  const series = [
    { name: "Succeeded", values: ratesPerSecond(history, "succeeded") },
    { name: "Failed", values: ratesPerSecond(history, "failed") },
  ];
  setContent("throughput", ...lineChart(times, series));
}

/**
 * Returns how fast a counter grew between each sample and the next.
 * @param {Sample[]} history
 * @param {"succeeded" | "failed"} counter
 */
function ratesPerSecond(history, counter) {
  const rates = [];
  let previous;
  for (const sample of history) {
    if (previous) {
      const elapsedMs = sample.at - previous.at || 1;
      rates.push(((sample[counter] - previous[counter]) * 1000) / elapsedMs);
    }
    previous = sample;
  }
  return rates;
}

/** @param {Sample[]} history */
function showDepth(history) {
  const times = history.map((sample) => sample.at);
  const series = [
    { name: "Ready", values: history.map((sample) => sample.ready) },
    { name: "Dead", values: history.map((sample) => sample.deadLetters) },
    { name: "Retrying", values: history.map((sample) => sample.waiting) },
  ];
  setContent("depth", ...lineChart(times, series));
}
