// Splits a long list into pages, and shows the links between them.

import { el, setContent } from "./dom.js";
import { formatNumber } from "./format.js";
import { hrefWith } from "./view.js";

/** @import { View } from "./view.js" */

const PAGE_SIZE = 50;

/** @param {View} view */
const offsetOf = (view) => Math.max(0, Number.parseInt(view.offset, 10) || 0);

/**
 * Returns the query parameters that ask the API for the view's page.
 * @param {View} view
 */
export const pageQuery = (view) => ({ limit: String(PAGE_SIZE), offset: String(offsetOf(view)) });

/**
 * Shows which rows are on this page, and links to the previous and next pages.
 * @param {View} view
 * @param {number} rowCount This is the number of rows on this page.
 * @param {number} [total] If the total is unknown, a full page is assumed to have a next page.
 */
export function showPager(view, rowCount, total) {
  const offset = offsetOf(view);
  const hasNext = total === undefined ? rowCount === PAGE_SIZE : offset + rowCount < total;
  // An empty page is past the end of the list, so "Previous" goes back to the start.
  const previousOffset = rowCount > 0 ? offset - PAGE_SIZE : 0;

  let range = `${formatNumber(offset + 1)}–${formatNumber(offset + rowCount)}`;
  if (total !== undefined) range += ` of ${formatNumber(total)}`;

  setContent(
    "pages",
    rowCount > 0 && el("span", { className: "quiet" }, range),
    offset > 0 && pageLink("Previous", previousOffset),
    hasNext && pageLink("Next", offset + PAGE_SIZE),
  );
}

/**
 * @param {string} label
 * @param {number} offset
 */
function pageLink(label, offset) {
  const href = hrefWith({ offset: offset > 0 ? String(offset) : "" });
  return el("a", { id: `page-${label}`, className: "chip", href }, label);
}
