// Splits a list into pages, and explains a page that is empty.

import { hrefWith, isFiltered, unfilteredHref } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { emptyState, link, linkButton } from "./basics.js";

/** @import { Address } from "../lib/address.js" */
/** @import { Child } from "../lib/dom.js" */

export const PAGE_SIZE = 50;

/** @param {Address} address */
const offsetOf = (address) => Math.max(0, Number.parseInt(address.offset) || 0);

/** @param {Address} address */
export const pageQuery = (address) => ({ limit: PAGE_SIZE, offset: offsetOf(address) });

/**
 * @param {Address} address
 * @param {number} rowCount
 * @param {number} [total] Without a total, a full page is taken to have another after it.
 * @param {{isEstimate?: boolean}} [options] The host estimates a total only if another page follows.
 */
export function pager(address, rowCount, total, { isEstimate = false } = {}) {
  const start = offsetOf(address);
  const end = start + rowCount;
  const hasNext = total === undefined ? rowCount === PAGE_SIZE : end < total;
  const range = `${formatNumber(start + 1)}–${formatNumber(end)}`;
  return h(
    "div.panel-footer",
    { id: "pages" },
    h("p.quiet", total === undefined ? range : `${range} of ${isEstimate ? "about " : ""}${formatNumber(total)}`),
    h(
      "div.row",
      start > 0 && linkButton(hrefWith({ offset: start > PAGE_SIZE ? String(start - PAGE_SIZE) : "" }), "Previous"),
      hasNext && linkButton(hrefWith({ offset: String(end) }), "Next"),
    ),
  );
}

/**
 * Says that a list is empty only if neither a filter nor the page is the reason.
 * @param {Address} address
 * @param {string} noun
 * @param {Child} explanation This says what the list would have.
 * @param {{spansQueues?: boolean}} [options] On a list that spans queues, the queue is a filter too.
 */
export function emptyList(address, noun, explanation, { spansQueues = false } = {}) {
  if (offsetOf(address) > 0 || address.after) {
    return emptyState("There is nothing on this page", link(hrefWith({}), "Go to the first page"));
  }
  if (isFiltered(address)) return emptyState(`No ${noun} matches`, link(unfilteredHref(address), "Show all"));
  if (address.queue && spansQueues) {
    return emptyState(`No ${noun}s of ${address.queue}`, link(hrefWith({ queue: "" }), "Show every queue"));
  }
  return emptyState(`No ${noun}s`, explanation);
}
