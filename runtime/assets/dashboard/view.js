// What is being looked at. It all lives in the URL's fragment, so any view can be shared.

import { el, fill } from "./dom.js";
import { number } from "./format.js";

export const PAGE = 50;

const BLANK = { queue: "", tab: "", q: "", category: "", group: "", status: "", order: "", offset: "", letter: "" };

/** @typedef {typeof BLANK} View */

/** @returns {View} */
export function current() {
  return { ...BLANK, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

/**
 * The address of this view with some changes. All but opening or closing a letter go back to the first page.
 * @param {Partial<View>} changes
 */
export function href(changes) {
  const view = { ...current(), ...("letter" in changes ? {} : { offset: "" }), ...changes };
  return `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value !== ""))}`;
}

/**
 * The address of a tab with no filter.
 * @param {string} queue
 * @param {string} tab
 */
export const start = (queue, tab) => href({ ...BLANK, queue, tab });

/** @param {View} view */
export const offsetOf = (view) => Math.max(0, Number.parseInt(view.offset, 10) || 0);

/** @param {View} view */
export const paging = (view) => ({ limit: String(PAGE), offset: String(offsetOf(view)) });

/**
 * @param {View} view
 * @param {number} shown
 * @param {number} [total] If unknown, a full page suggests that there is another.
 */
export function showPages(view, shown, total) {
  const offset = offsetOf(view);
  const hasMore = total === undefined ? shown === PAGE : offset + shown < total;
  const link = (/** @type {string} */ name, /** @type {number} */ to) =>
    el("a", { id: `page-${name}`, className: "chip", href: href({ offset: to > 0 ? String(to) : "" }) }, name);
  const range = `${number(offset + 1)}–${number(offset + shown)}${total === undefined ? "" : ` of ${number(total)}`}`;
  fill(
    "pages",
    shown > 0 && el("span", { className: "quiet" }, range),
    offset > 0 && link("Previous", shown > 0 ? offset - PAGE : 0),
    hasMore && link("Next", offset + PAGE),
  );
}
