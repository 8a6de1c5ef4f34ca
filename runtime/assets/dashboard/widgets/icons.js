// The icons, each as one stroked path on a grid of 24 by 24.

import { h } from "../lib/dom.js";

/** @import { Tone } from "./basics.js" */

const CIRCLE = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18z";

const PATHS = {
  // Each tone has a shape of its own, so that colour is never the only sign.
  good: `${CIRCLE}M8 12.5l2.8 2.8L16 9.5`,
  notice: `${CIRCLE}M12 11v5.5M12 7.6v.1`,
  neutral: `${CIRCLE}M8.5 12h7`,
  warning: "M12 3.5L2.5 20h19zM12 10v4.5M12 17.2v.1",
  critical: "M8.3 3h7.4L21 8.3v7.4L15.7 21H8.3L3 15.7V8.3zM12 7.5V13M12 16.4v.1",

  arrow: "M5 12h14M13 6l6 6-6 6",
  box: "M3 4h18v5H3zM5 9v11h14V9M10 13h4",
  chart: "M5 20v-8M12 20V4M19 20V9",
  clock: `${CIRCLE}M12 7v5l3 2`,
  close: "M6 6l12 12M18 6L6 18",
  flag: "M5 21V4h13l-3 4.5 3 4.5H5",
  home: "M4 10.5L12 4l8 6.5V20h-5.5v-6h-5v6H4z",
  inflow: "M3 12h12M11 8l4 4-4 4M14 4h6v16h-6",
  key: "M8 11a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9zM11.3 12.3L20 4M16 8l3 3",
  layers: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  letter: "M3 5h18v14H3zM3 7l9 6.5L21 7",
  list: "M9 6h12M9 12h12M9 18h12M4 6h.1M4 12h.1M4 18h.1",
  menu: "M4 6h16M4 12h16M4 18h16",
  pause: `${CIRCLE}M10 9v6M14 9v6`,
  plug: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  pulse: "M3 12h4l3-7 4 14 3-7h4",
  redo: "M20 12a8 8 0 1 1-2.5-5.8L20 8.5M20 3.5v5h-5",
  search: "M11 4a7 7 0 1 0 0 14a7 7 0 0 0 0-14zM16 16l5 5",
  terminal: "M5 7l5 5-5 5M13 18h7",
};

/** @typedef {keyof typeof PATHS} IconName */

/**
 * @param {IconName} name
 * @param {Tone} [tone]
 */
export function icon(name, tone) {
  return h("svg.icon", { class: tone, viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
}

/** @param {Tone} tone */
export const toneIcon = (tone) => icon(tone, tone);

export function brand() {
  return h("span.brand", h("img", { src: "dashboard/icon.svg", alt: "", width: 24, height: 24 }), "Wharfage");
}
