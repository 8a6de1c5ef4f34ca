// A small line chart. Series differ in stroke as well as in colour.

import { el } from "./dom.js";
import { brief, clock } from "./format.js";

const SVG = "http://www.w3.org/2000/svg";

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/**
 * The next of 1, 2, 5, 10, 20 and so on, so that the scale does not twitch.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {number[]} times
 * @param {[name: string, values: number[]][]} series
 */
export function chart(times, series) {
  const [first, last] = [times[0] ?? 0, times.at(-1) ?? 0];
  if (first === last) return [el("p", { className: "quiet" }, "Collecting readings…")];
  const top = ceiling(Math.max(...series.flatMap(([, values]) => values)));
  const point = (/** @type {number} */ value, /** @type {number} */ index) =>
    `${((((times[index] ?? 0) - first) / (last - first)) * 100).toFixed(2)} ${(100 - (value / top) * 100).toFixed(2)}`;
  const summary = series.map(([name, values]) => `${name} peaked at ${brief(Math.max(...values))}`).join(", ");
  const plot = shape("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": summary,
  });
  plot.append(
    ...series.map(([, values], index) =>
      shape("path", { class: `series-${index}`, d: `M${values.map(point).join("L")}` }),
    ),
  );
  const keys = series.map(([name, values], index) =>
    el("span", { className: `series-${index}` }, `${name} `, el("b", {}, brief(values.at(-1) ?? 0))),
  );
  return [
    el("div", { className: "legend" }, ...keys),
    el("div", { className: "plot" }, el("span", {}, brief(top)), plot),
    el("div", { className: "axis" }, el("span", {}, clock(first)), el("span", {}, clock(last))),
  ];
}
