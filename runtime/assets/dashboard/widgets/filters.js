// The search box and the filters above a list. Each control shows a field of the address, and
// writes straight back to it.

import { choosePeriod } from "../dialogs/period.js";
import { finishTyping, href, hrefWith, isFiltered, labelField, labelsOf } from "../lib/address.js";
import { navigate, typeInto, unfilteredHref } from "../lib/address.js";
import { h, valueOf } from "../lib/dom.js";
import { formatShortDateTime } from "../lib/format.js";
import { link } from "./basics.js";
import { icon } from "./icons.js";

/** @import { Page } from "../app/page.js" */
/** @import { Address, Field } from "../lib/address.js" */
/** @import { Child } from "../lib/dom.js" */

/** @typedef {[value: string, label: string]} Option */

/** @type {Option[]} */
const PERIODS = [
  ["", "Any"],
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
];

/**
 * Returns the filters that every list takes, as the API names them.
 * @param {Address} address
 */
export function commonQuery({ since, until, partner, taskType }) {
  return { since, until, partner: partner.trim(), taskType: taskType.trim() };
}

/**
 * @param {Page} page
 * @param {object} options
 * @param {string} [options.search] This says what the search box finds. Without it there is no box.
 * @param {boolean} [options.hasLabels]
 * @param {Child} [options.extra] These are the list's own filters.
 */
export function filterBar(page, { search, hasLabels = true, extra }) {
  const { address, queue } = page;
  const labels = hasLabels ? new Set([...(queue?.labels ?? []), ...Object.keys(labelsOf(address))]) : [];
  return h(
    "div.filters",
    { role: "search" },
    search && searchBox(address, search),
    periodFilter(page),
    partnerFilter(page),
    textFilter(address, "taskType", "Task type", queue?.taskTypes),
    [...labels].map((name) => textFilter(address, labelField(name), name)),
    extra,
    isFiltered(address) && link(unfilteredHref(address), "Clear filters"),
  );
}

/**
 * @param {Address} address
 * @param {Field} field
 */
function boundTo(address, field) {
  return {
    value: address[field] ?? "",
    autocomplete: "off",
    spellcheck: "false",
    oninput: (/** @type {Event} */ event) => typeInto(field, valueOf(event)),
    onchange: finishTyping,
  };
}

/**
 * @param {Address} address
 * @param {string} placeholder
 */
function searchBox(address, placeholder) {
  const input = h("input", { type: "search", "aria-label": "Search", placeholder, ...boundTo(address, "q") });
  return h("label.filter.search", icon("search"), input, h("kbd", { "aria-hidden": true }, "/"));
}

/**
 * @param {Address} address
 * @param {Field} field
 * @param {string} label
 * @param {string[]} [suggestions]
 */
export function textFilter(address, field, label, suggestions = []) {
  const list = suggestions.length > 0 && `${field}-suggestions`;
  const options = suggestions.map((value) => h("option", { value }));
  return h(
    "label.filter",
    { key: field, class: address[field] && "in-use" },
    h("span", label),
    h("input", { placeholder: "Any", "aria-label": label, list, ...boundTo(address, field) }),
    list && h("datalist", { id: list }, options),
  );
}

/** @param {Page} page */
export function partnerFilter({ address, isPartner, queue }) {
  const isUseful = !isPartner && queue?.hasPartners !== false;
  return (isUseful || address.partner) && textFilter(address, "partner", "Partner");
}

/**
 * A value that is not among the options gets an option of its own, so the control never hides it.
 * @param {string} label
 * @param {string} value
 * @param {Option[]} options
 * @param {(value: string) => void} choose
 */
function select(label, value, options, choose) {
  const isListed = options.some(([candidate]) => candidate === value);
  const all = isListed ? options : [...options, [value, value]];
  return h(
    "label.filter",
    { key: label, class: value && "in-use" },
    h("span", label),
    h(
      "select",
      { value, "aria-label": label, onchange: (event) => choose(valueOf(event)) },
      all.map(([key, text]) => h("option", { key, value: key }, text)),
    ),
  );
}

/**
 * @param {Address} address
 * @param {Field} field
 * @param {string} label
 * @param {Option[]} options
 */
export function selectFilter(address, field, label, options) {
  return select(label, address[field] ?? "", options, (value) => navigate(hrefWith({ [field]: value })));
}

/**
 * Labels belong to a queue, so choosing another queue keeps only the other filters.
 * @param {Page} page
 */
export function queueFilter({ address, queues }) {
  /** @type {Option[]} */
  const options = queues.map(({ name }) => [name, name]);
  return select("Of queue", address.queue, [["", "Any"], ...options], (queue) =>
    navigate(href({ queue, tab: address.tab, q: address.q, ...commonQuery(address) })),
  );
}

/** @param {Page} page */
function periodFilter({ address, session }) {
  const { since, until } = address;
  const isPreset = !until && PERIODS.some(([value]) => value === since);
  /** @type {Option[]} */
  const current = isPreset ? [] : [["current", describePeriod(since, until)]];
  return select("Time", isPreset ? since : "current", [...PERIODS, ...current, ["choose", "Between…"]], (value) => {
    if (value === "choose") choosePeriod(session, address);
    else navigate(hrefWith({ since: value, until: "" }));
  });
}

/**
 * @param {string} since
 * @param {string} until
 */
function describePeriod(since, until) {
  /** @param {string} time This is a date, or a duration such as 2h. */
  const describe = (time) => (Number.isNaN(Date.parse(time)) ? `${time} ago` : formatShortDateTime(time));
  if (since && until) return `${describe(since)} to ${describe(until)}`;
  return since ? `Since ${describe(since)}` : `Until ${describe(until)}`;
}

/**
 * Shows a filter that only a link can set. A click removes the filter.
 * @param {Address} address
 * @param {Field} field
 * @param {string} label
 * @param {string} [name] This is shown in place of the field's value.
 */
export function filterChip(address, field, label, name = address[field]) {
  if (!address[field]) return null;
  const props = { key: field, href: hrefWith({ [field]: "" }), title: "Remove this filter" };
  return h("a.filter.chip.in-use", props, h("span", label), h("strong", name), icon("close"));
}
