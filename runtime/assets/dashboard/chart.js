// Draws a small line chart. Its series differ in their dash pattern as well as in their colour.

import { el } from "./dom.js";
import { formatCompact, formatTimeOfDay } from "./format.js";
import { note } from "./widgets.js";

/**
 * One line of a chart. It has a value for each of the chart's times.
 * @typedef {{name: string, values: number[]}} Series
 */

/**
 * The ranges of a chart's axes. The vertical axis starts at 0.
 * @typedef {{startTime: number, endTime: number, maxValue: number}} Axes
 */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/**
 * Returns the elements of a chart: its legend, its plot and its time axis.
 * @param {number[]} times
 * @param {Series[]} allSeries
 */
export function lineChart(times, allSeries) {
  const startTime = times[0] ?? 0;
  const endTime = times.at(-1) ?? 0;
  if (startTime === endTime) return [note("Collecting readings…")];

  const maxValue = roundUpForAxis(Math.max(...allSeries.flatMap((series) => series.values)));
  const svg = plot(times, allSeries, { startTime, endTime, maxValue });
  const timeLabels = [startTime, endTime].map((time) => el("span", {}, formatTimeOfDay(time)));
  return [
    el("div", { className: "legend" }, ...allSeries.map(legendEntry)),
    el("div", { className: "plot" }, el("span", {}, formatCompact(maxValue)), svg),
    el("div", { className: "axis" }, ...timeLabels),
  ];
}

/**
 * Rounds up to 1, 2, 5, 10, 20 and so on, so that the scale does not change at every refresh.
 * @param {number} value
 */
function roundUpForAxis(value) {
  const powerOfTen = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  const multiple = [1, 2, 5].find((step) => step * powerOfTen >= value) ?? 10;
  return multiple * powerOfTen;
}

/**
 * Shows a series' name and its latest value.
 * @param {Series} series
 * @param {number} index
 */
function legendEntry({ name, values }, index) {
  const latest = formatCompact(values.at(-1) ?? 0);
  return el("span", { className: `series-${index}` }, `${name} `, el("b", {}, latest));
}

/**
 * @param {number[]} times
 * @param {Series[]} allSeries
 * @param {Axes} axes
 */
function plot(times, allSeries, axes) {
  const peaks = allSeries.map(({ name, values }) => `${name} peaked at ${formatCompact(Math.max(...values))}`);
  const svg = svgElement("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": peaks.join(", "),
  });
  for (const [seriesIndex, { values }] of allSeries.entries()) {
    const points = values.map((value, index) => coordinates(times[index] ?? 0, value, axes));
    svg.append(svgElement("path", { class: `series-${seriesIndex}`, d: `M${points.join("L")}` }));
  }
  return svg;
}

/**
 * Returns a point's position in the plot, which is 100 units square and has y = 0 at the top.
 * @param {number} time
 * @param {number} value
 * @param {Axes} axes
 */
function coordinates(time, value, { startTime, endTime, maxValue }) {
  const x = ((time - startTime) / (endTime - startTime)) * 100;
  const y = 100 - (value / maxValue) * 100;
  return `${x.toFixed(2)} ${y.toFixed(2)}`;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function svgElement(tag, attributes) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
