// Selects and opens dead letters in the list, with the mouse or the keyboard.

import { byId, setContent } from "./dom.js";
import { formatNumber } from "./format.js";

/** This is the id of the checkbox that selects every letter on the page. */
export const SELECT_ALL_ID = "pick-all";

/**
 * This set holds only letters on the current page, so that no action affects an unseen letter.
 * @type {Set<string>}
 */
const selectedIds = new Set();

export const selectedLetterIds = () => [...selectedIds];

/** @returns {HTMLInputElement[]} */
function letterCheckboxes() {
  return [...byId("list").querySelectorAll("input")].filter((checkbox) => checkbox.id !== SELECT_ALL_ID);
}

/** Deselects the letters that have left the page, and updates the checkboxes and the buttons. */
export function syncSelection() {
  const checkboxes = letterCheckboxes();
  for (const id of selectedIds) {
    const isOnPage = checkboxes.some((checkbox) => checkbox.value === id);
    if (!isOnPage) selectedIds.delete(id);
  }
  for (const checkbox of checkboxes) checkbox.checked = selectedIds.has(checkbox.value);

  const selectAll = document.getElementById(SELECT_ALL_ID);
  if (selectAll instanceof HTMLInputElement) selectAll.checked = selectedIds.size === checkboxes.length;
  byId("selection").hidden = selectedIds.size === 0;
  setContent("selected", `${formatNumber(selectedIds.size)} selected`);
}

/** Starts to handle clicks and key presses in the list. */
export function listenToList() {
  byId("list").addEventListener("click", onClick);
  byId("list").addEventListener("keydown", onKeyDown);
}

/**
 * A click on a checkbox changes the selection. A click elsewhere in a row opens its letter, unless
 * the user is selecting text.
 * @param {MouseEvent} event
 */
function onClick({ target }) {
  if (target instanceof HTMLInputElement) {
    onCheckboxClick(target);
    return;
  }
  if (!(target instanceof Element) || target.closest("a, .pick")) return;
  if (getSelection()?.toString()) return;

  const link = target.closest("tr.letter")?.querySelector("a");
  link?.focus();
  link?.click();
}

/** @param {HTMLInputElement} clicked */
function onCheckboxClick(clicked) {
  const checkboxes = clicked.id === SELECT_ALL_ID ? letterCheckboxes() : [clicked];
  for (const checkbox of checkboxes) {
    if (clicked.checked) selectedIds.add(checkbox.value);
    else selectedIds.delete(checkbox.value);
  }
  syncSelection();
}

/**
 * The arrow keys, or j and k, move between letters. The x key selects or deselects a letter.
 * @param {KeyboardEvent} event
 */
function onKeyDown(event) {
  const row = event.target instanceof Element ? event.target.closest("tr.letter") : null;
  if (!row || event.ctrlKey || event.metaKey || event.altKey) return;
  switch (event.key) {
    case "x":
      row.querySelector("input")?.click();
      break;
    case "ArrowDown":
    case "j":
      event.preventDefault();
      row.nextElementSibling?.querySelector("a")?.focus();
      break;
    case "ArrowUp":
    case "k":
      event.preventDefault();
      row.previousElementSibling?.querySelector("a")?.focus();
      break;
  }
}
