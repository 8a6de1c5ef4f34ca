// The fields of a dialog's form. The form owns their values, which a dialog reads by name.

import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";

/** @import { Child, Props } from "../lib/dom.js" */

const MAX_LISTED = 8;

/**
 * @param {string} label
 * @param {Child} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h("div.field", { key: label }, h("label.field", h("span", label), control), hint && h("small", hint));
}

/**
 * @param {string} name
 * @param {Props} [props]
 */
export const input = (name, props) => h("input", { name, autocomplete: "off", ...props });

/**
 * @param {string} name
 * @param {[value: string, label: string][]} options
 * @param {Props} [props]
 */
export function dropdown(name, options, props) {
  return h(
    "select",
    { name, ...props },
    options.map(([value, label]) => h("option", { key: value, value }, label)),
  );
}

/**
 * A radio button or a checkbox, with its label.
 * @param {string} label
 * @param {Props} props
 */
export const choice = (label, props) => h("label.choice", h("input", { type: "radio", ...props }), label);

/**
 * Returns a field's text, without the spaces around it.
 * @param {FormData} values
 * @param {string} name
 */
export const textOf = (values, name) => String(values.get(name) ?? "").trim();

/**
 * Names the first few of the things that an action will touch.
 * @param {string[]} names
 */
export function nameList(names) {
  const items = names.slice(0, MAX_LISTED).map((name) => h("li", name));
  const rest = names.length - items.length;
  return h("ul.name-list", items, rest > 0 && h("li.quiet", `and ${formatNumber(rest)} more`));
}
