// Charts and bars. A plot is stretched to fit its panel, so its labels are ordinary text around it.

import { h } from "../lib/dom.js";
import { formatCompact, formatMinute, formatNumber, sum } from "../lib/format.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Tone } from "./basics.js" */

/** @typedef {{name: string, tone: Tone, values: number[]}} Series */

/** A plot is this many units wide and high. */
const SIZE = 100;
const BAR_SHARE = 0.72;

/**
 * Draws a stacked bar for each time. The legend has each series' total.
 * @param {number[]} times
 * @param {Series[]} series
 */
export function barChart(times, series) {
  const top = axisTop(times.map((_, index) => sum(series.map(({ values }) => values[index] ?? 0))));
  const step = SIZE / times.length;
  const bars = times.map((time, index) => {
    const parts = series.map(({ name, tone, values }) => ({ name, tone, value: values[index] ?? 0 }));
    let y = SIZE;
    const rectangles = parts.map(({ tone, value }) => {
      const height = (SIZE * value) / top;
      y -= height;
      return value > 0 && h("rect", { class: tone, x: index * step, y, width: step * BAR_SHARE, height });
    });
    const tooltip = parts.map(({ name, value }) => `${name}: ${formatNumber(value)}`);
    return h(
      "g",
      h("title", [formatMinute(time), ...tooltip].join("\n")),
      h("rect.column", { x: index * step, y: 0, width: step, height: SIZE }),
      rectangles,
    );
  });
  return frame({ times, top, series, figure: sum }, bars);
}

/**
 * Draws a line for each series. The legend has each series' latest value.
 * @param {number[]} times
 * @param {Series[]} series
 */
export function lineChart(times, series) {
  const top = axisTop(series.flatMap(({ values }) => values));
  const start = times[0] ?? 0;
  const span = (times.at(-1) ?? 0) - start || 1;
  const lines = series.map(({ tone, values }) => {
    const points = times.map((time, index) => [
      (SIZE * (time - start)) / span,
      SIZE - (SIZE * (values[index] ?? 0)) / top,
    ]);
    return h("polyline", { class: tone, points: points.join(" ") });
  });
  return frame({ times, top, series, figure: (values) => values.at(-1) ?? 0 }, lines);
}

/**
 * Returns a round number that no value exceeds, and whose half is whole.
 * @param {number[]} values
 */
function axisTop(values) {
  const largest = Math.max(2, ...values);
  const magnitude = 10 ** Math.floor(Math.log10(largest));
  return magnitude * ([1, 2, 4, 6, 8].find((factor) => factor * magnitude >= largest) ?? 10);
}

/**
 * @param {{times: number[], top: number, series: Series[], figure: (values: number[]) => number}} chart
 * @param {Child} marks
 */
function frame({ times, top, series, figure }, marks) {
  const legend = series.map(({ name, tone, values }) =>
    h("li", h("i", { class: tone }), `${name} `, h("strong", formatNumber(figure(values)))),
  );
  const ticks = [times[0], times[Math.floor(times.length / 2)], times.at(-1)];
  const plot = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": true };
  return h(
    "div.chart",
    h("ul.legend", legend),
    h(
      "div.y-axis",
      { "aria-hidden": true },
      [top, top / 2, 0].map((value) => h("span", formatCompact(value))),
    ),
    h("svg.plot", plot, marks),
    h(
      "div.x-axis",
      { "aria-hidden": true },
      ticks.map((time) => h("span", time && formatMinute(time))),
    ),
  );
}

/**
 * Draws a bar that is split into parts. Whatever the parts leave of the total stays empty.
 * @param {number} total
 * @param {[Tone, number][]} parts
 */
export function meter(total, parts) {
  const segments = parts.map(
    ([tone, value]) => value > 0 && h("i", { class: tone, style: { width: `${(100 * value) / total}%` } }),
  );
  return h("span.meter", { "aria-hidden": true }, segments);
}

/** @param {number[]} values */
export function sparkline(values) {
  const largest = Math.max(1, ...values);
  const bars = values.map((value) => h("i", { style: { height: `${(100 * value) / largest}%` } }));
  return h("span.sparkline", { "aria-hidden": true }, bars);
}
