// A table that stacks each row's cells when it has too little room for its columns.

import { h } from "../lib/dom.js";
import { formatNumber, sum } from "../lib/format.js";
import { button } from "./basics.js";

/** @import { Queue } from "../api/types/host.js" */
/** @import { Page } from "../app/page.js" */
/** @import { Session } from "../app/session.js" */
/** @import { Child } from "../lib/dom.js" */

/**
 * This is the least width, in rem, at which each kind of column can be read. In a stacked row, a
 * leading `title` and each `text` have a line to themselves, and the short kinds show their headings.
 */
const COLUMN_WIDTHS = { pick: 2.5, title: 11, text: 15, name: 6.5, state: 8, time: 6, number: 4.5, actions: 7 };

/**
 * @template Row
 * @typedef {{heading: string, kind: keyof typeof COLUMN_WIDTHS, cell: (row: Row) => Child}} Column
 */

/**
 * @template Row
 * @typedef {object} TableOptions
 * @property {Row[]} rows
 * @property {(row: Row) => string} key A row keeps its element, and its focus, under this key.
 * @property {(Column<Row> | false)[]} columns
 * @property {{session: Session, name: (row: Row) => string} | false} [selectable]
 */

/**
 * @template Row
 * @param {TableOptions<Row>} options
 */
export function table({ rows, key, columns, selectable }) {
  const shown = columns.filter((column) => column !== false);
  const width = sum(shown.map(({ kind }) => COLUMN_WIDTHS[kind])) + (selectable ? COLUMN_WIDTHS.pick : 0);

  const headings = shown.map(({ heading, kind }) =>
    h("th", { class: kind, scope: "col" }, kind === "actions" ? h("span.unseen", heading) : heading),
  );
  const selectAll = selectable && checkbox(selectable.session, rows, key, "Select all on this page");

  const body = rows.map((row) =>
    h(
      "tr",
      { key: key(row), onclick: followRowLink },
      selectable && h("td.pick", checkbox(selectable.session, [row], key, `Select ${selectable.name(row)}`)),
      shown.map(({ heading, kind, cell }) => h("td", { class: kind, "data-heading": heading }, cell(row))),
    ),
  );
  return h(
    "div.table",
    { class: selectable && "selectable", style: { "--least-width": `${width}rem` } },
    h("table", h("thead", h("tr", selectAll && h("th.pick", selectAll), headings)), h("tbody", body)),
  );
}

/**
 * The link that a click anywhere in its row follows, and that the keyboard moves between.
 * @param {string} href
 * @param {Child} label
 */
export const rowLink = (href, label) => h("a.row-link", { href }, label);

/** @param {Child} content This is a cell's second line. */
export const subline = (content) => content && h("div.subline", content);

/** @param {string | null} text A long text is cut to a few lines. */
export const clamped = (text) => text && h("div.clamp", text);

/** @param {MouseEvent} event */
function followRowLink({ target }) {
  if (!(target instanceof Element) || target.closest("a, button, details, .pick")) return;
  if (getSelection()?.toString()) return;
  const link = target.closest("tr")?.querySelector(".row-link");
  if (!(link instanceof HTMLElement)) return;
  link.focus();
  link.click();
}

/**
 * @template Row
 * @param {Session} session
 * @param {Row[]} rows The checkbox selects all of these.
 * @param {(row: Row) => string} key
 * @param {string} label
 */
function checkbox(session, rows, key, label) {
  const selectedCount = rows.filter((row) => session.selection.has(key(row))).length;
  const checked = selectedCount === rows.length;
  const onchange = () => {
    for (const row of rows) {
      if (checked) session.selection.delete(key(row));
      else session.selection.set(key(row), row);
    }
    session.redraw();
  };
  const input = h("input", { type: "checkbox", checked, indeterminate: selectedCount > 0 && !checked, onchange });
  return h("label", input, h("span.unseen", label));
}

/**
 * The bar that stays in view while rows are selected.
 * @param {Session} session
 * @param {string[]} visibleKeys
 * @param {(selected: any[]) => Child} actions
 */
export function selectionBar(session, visibleKeys, actions) {
  const { selection } = session;
  if (selection.size === 0) return null;
  const elsewhere = [...selection.keys()].filter((key) => !visibleKeys.includes(key)).length;
  const clear = () => {
    selection.clear();
    session.redraw();
  };
  return h(
    "div.selection-bar",
    { id: "selection" },
    h(
      "p",
      h("strong", `${formatNumber(selection.size)} selected`),
      elsewhere > 0 && `, ${formatNumber(elsewhere)} not on this page`,
    ),
    h("div.row", actions([...selection.values()]), button("Clear", clear, { kind: "plain" })),
  );
}

/**
 * A partner sees only its own rows, so it needs no column for the partner.
 * @param {Page} page
 * @returns {Column<{partner: string | null}> | false}
 */
export function partnerColumn({ isPartner, queue }) {
  const isUseful = !isPartner && queue?.hasPartners !== false;
  return isUseful && { heading: "Partner", kind: "name", cell: (row) => row.partner };
}

/**
 * @param {Queue | undefined} queue
 * @returns {Column<{labels: Record<string, string>}>[]}
 */
export function labelColumns(queue) {
  return (queue?.labels ?? []).map((name) => ({ heading: name, kind: "name", cell: (row) => row.labels[name] }));
}
