// The chart of what became of a queue's deliveries. It counts every replica, and survives a restart.

import * as paths from "../api/paths.js";
import { HOUR_MS, MINUTE_MS } from "../lib/format.js";
import { emptyState, panel } from "./basics.js";
import { barChart } from "./charts.js";
import { selectFilter } from "./filters.js";
import { gapsWarning, loaded } from "./loaded.js";

/** @import { Minute } from "../api/types/tasks.js" */
/** @import { Page } from "../app/page.js" */
/** @import { Tone } from "./basics.js" */

const BAR_COUNT = 60;

const LAST_HOUR = { value: "", label: "Last hour", hours: 1 };
const PERIODS = [
  LAST_HOUR,
  { value: "6h", label: "Last 6 hours", hours: 6 },
  { value: "24h", label: "Last 24 hours", hours: 24 },
];

/** @type {{name: string, tone: Tone, count: (minute: Minute) => number}[]} */
const OUTCOMES = [
  { name: "Succeeded", tone: "good", count: (one) => one.done + one.skipped + one.duplicate + one.forwarded },
  { name: "Times held", tone: "notice", count: (one) => one.held },
  { name: "Failed, to retry", tone: "warning", count: (one) => one.retried },
  { name: "Failed for good", tone: "critical", count: (one) => one.deadLettered + one.archived },
];

/**
 * @param {Page} page
 * @param {string} queue
 * @param {string} title
 */
export function trafficPanel(page, queue, title) {
  const period = PERIODS.find(({ value }) => value === page.address.period) ?? LAST_HOUR;
  const read = page.read(paths.counts(queue, { since: `${period.hours}h` }));
  const picker = selectFilter(
    page.address,
    "period",
    "Period",
    PERIODS.map(({ value, label }) => [value, label]),
  );
  return panel(
    { title, actions: picker },
    loaded(read, ({ minutes, gaps }) => [
      gapsWarning(gaps),
      minutes.length > 0
        ? trafficChart(minutes, period.hours, read.loadedAt)
        : emptyState("No traffic", "No task was delivered in this period."),
    ]),
  );
}

/**
 * @param {Minute[]} minutes
 * @param {number} hours
 * @param {number} now
 */
function trafficChart(minutes, hours, now) {
  const barMs = (hours * HOUR_MS) / BAR_COUNT;
  const end = (Math.floor(now / MINUTE_MS) + 1) * MINUTE_MS;
  const start = end - BAR_COUNT * barMs;
  const times = Array.from({ length: BAR_COUNT }, (_, index) => start + index * barMs);

  const series = OUTCOMES.map(({ name, tone, count }) => {
    const values = times.map(() => 0);
    for (const minute of minutes) {
      // The host's clock can differ from the browser's, and no count may fall off the chart.
      const index = Math.min(BAR_COUNT - 1, Math.max(0, Math.floor((Date.parse(minute.at) - start) / barMs)));
      values[index] = (values[index] ?? 0) + count(minute);
    }
    return { name, tone, values };
  });
  return barChart(times, series);
}
