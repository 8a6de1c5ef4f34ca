// The list of dead letters, and which of them are selected.

import * as api from "./api.js";
import { el, empty, fill, part, table } from "./dom.js";
import { ago, exactly, number } from "./format.js";
import { href, paging, showPages } from "./view.js";

/** @import { View } from "./view.js" */

/** @type {Set<string>} Only letters on the page, so that nothing unseen is acted on. */
export const selected = new Set();

/** @returns {HTMLInputElement[]} */
const boxes = () => [...part("list").querySelectorAll("input")].filter((box) => box.id !== "pick-all");

/** Makes the boxes and the buttons agree with `selected`, which loses what is no longer shown. */
export function showSelection() {
  const shown = boxes();
  for (const id of selected) if (!shown.some((box) => box.value === id)) selected.delete(id);
  for (const box of shown) box.checked = selected.has(box.value);
  const all = document.getElementById("pick-all");
  if (all instanceof HTMLInputElement) all.checked = selected.size === shown.length;
  part("selection").hidden = selected.size === 0;
  fill("selected", `${number(selected.size)} selected`);
}

/** @param {MouseEvent} event */
function onClick({ target }) {
  if (target instanceof HTMLInputElement) {
    for (const box of target.id === "pick-all" ? boxes() : [target])
      selected[target.checked ? "add" : "delete"](box.value);
    showSelection();
  } else if (target instanceof Element && !target.closest("a, .pick") && !getSelection()?.toString()) {
    const link = target.closest("tr.letter")?.querySelector("a");
    link?.focus();
    link?.click();
  }
}

/**
 * The arrow keys, or j and k, move between letters, and x selects one.
 * @param {KeyboardEvent} event
 */
function onKey(event) {
  const row = event.target instanceof Element ? event.target.closest("tr.letter") : null;
  if (!row || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "x") row.querySelector("input")?.click();
  const [isDown, isUp] = [
    ["ArrowDown", "j"],
    ["ArrowUp", "k"],
  ].map((keys) => keys.includes(event.key));
  if (!isDown && !isUp) return;
  event.preventDefault();
  (isDown ? row.nextElementSibling : row.previousElementSibling)?.querySelector("a")?.focus();
}

export function watchList() {
  part("list").addEventListener("click", onClick);
  part("list").addEventListener("keydown", onKey);
}

/**
 * @param {api.Letter} letter
 * @param {boolean} mayChange
 */
function row(letter, mayChange) {
  const { id, position, taskType, enqueuedAt } = letter;
  const cells = [
    el("input", {
      type: "checkbox",
      id: `pick-${id}`,
      value: id,
      disabled: !mayChange,
      ariaLabel: `Select letter ${position ?? id}`,
    }),
    el("span", { className: "quiet" }, position),
    el("a", { id: `open-${id}`, href: href({ letter: id }) }, taskType ?? "(no type)"),
    letter.partner,
    el(
      "span",
      { className: `chip severity-${letter.severity}`, title: `Severity: ${letter.severity}` },
      letter.category,
    ),
    el("span", { title: enqueuedAt ? exactly(enqueuedAt) : "" }, ago(enqueuedAt)),
    letter.retryCount,
    letter.errorMessage.split("\n")[0],
  ];
  return { cells, properties: { className: "letter" } };
}

/**
 * Fetches a page, and returns what shows it.
 * @param {View} view
 * @param {{mayChange: boolean, rescan: boolean}} options
 */
export async function loadLetters(view, { mayChange, rescan }) {
  const order = view.order === "oldest" ? "oldest" : "newest";
  const query = {
    ...paging(view),
    order,
    search: view.q,
    category: view.category,
    group: view.group,
    refresh: String(rescan),
  };
  const { messages, total } = await api.letters(view.queue, query);
  return () => {
    const sort = el(
      "a",
      { id: "sort", href: href({ order: order === "newest" ? "oldest" : "" }), title: "Reverse the order" },
      `Failed ${order === "newest" ? "↓" : "↑"}`,
    );
    const pickAll = el("input", {
      type: "checkbox",
      id: "pick-all",
      disabled: !mayChange,
      ariaLabel: "Select all on this page",
    });
    const isFiltered = view.q !== "" || view.category !== "" || view.group !== "";
    const nothing =
      isFiltered || total > 0
        ? empty(
            "No letter matches",
            el("a", { className: "chip", href: href({ q: "", category: "", group: "" }) }, "Show all"),
          )
        : empty("No dead letters", "Messages that run out of attempts appear here.");
    fill(
      "list",
      messages.length === 0
        ? nothing
        : table(
            [
              [pickAll, "pick"],
              ["#", "number optional"],
              ["Task type", "long"],
              ["Partner", "name"],
              ["Category", "name"],
              [sort, "time"],
              ["Retries", "number optional"],
              ["Reason"],
            ],
            messages.map((letter) => row(letter, mayChange)),
          ),
    );
    fill(
      "chips",
      view.category &&
        el(
          "a",
          {
            id: "clear-category",
            className: "chip",
            ariaCurrent: "true",
            href: href({ category: "" }),
            title: "Show all categories",
          },
          `${view.category} ×`,
        ),
      view.group &&
        el(
          "a",
          {
            id: "clear-group",
            className: "chip",
            ariaCurrent: "true",
            href: href({ group: "" }),
            title: "Show all groups",
          },
          "One group ×",
        ),
    );
    showPages(view, messages.length, total);
  };
}
