// The controls that move between views: the queue picker, the tabs and the search box.

import { byId, el, setContent, typedById } from "./dom.js";
import { LETTERS_TAB, hrefWith, tabHref } from "./view.js";

/** @import { Queue } from "./types.js" */
/** @import { View } from "./view.js" */

const SEARCH_DEBOUNCE_MS = 200;

const queuePicker = typedById("queue", HTMLSelectElement);
const searchBox = typedById("search", HTMLInputElement);
let searchTimer = 0;

/** @param {Queue[]} queues */
export function fillQueuePicker(queues) {
  queuePicker.replaceChildren(...queues.map(({ name }) => el("option", { value: name }, name)));
}

/**
 * Makes the controls match the view. This needs no request to the host.
 * @param {View} view
 * @param {Queue} queue
 * @param {boolean} isPartner
 */
export function showNavigation(view, queue, isPartner) {
  setContent(
    "tabs",
    tabLink(view, LETTERS_TAB, "Dead letters"),
    tabLink(view, "groups", "Groups"),
    tabLink(view, "redrives", "Redrives"),
    queue.tracked && tabLink(view, "trackers", "Trackers"),
    tabLink(view, "holds", "Holds"),
    queue.ordered && tabLink(view, "keys", "Keys"),
    queue.hasSources && !isPartner && tabLink(view, "sources", "Sources"),
    tabLink(view, "plugins", "Plugins"),
    tabLink(view, "logs", "Logs"),
    !isPartner && tabLink(view, "audit", "Audit"),
    !isPartner && tabLink(view, "health", "Health"),
  );
  typedById("overall", HTMLAnchorElement).href = tabHref(view.queue, "health");
  queuePicker.value = view.queue;
  const searchesKeys = view.tab === "trackers" || view.tab === "keys";
  searchBox.placeholder = searchesKeys ? "Find a key" : "Search reasons, bodies and headers  ( / )";
  // The URL lags behind a user who is typing, so it must not overwrite the text.
  if (document.activeElement !== searchBox) searchBox.value = view.q;
  byId("tools").hidden = view.tab !== LETTERS_TAB && !searchesKeys;
  byId("queue-actions").hidden = view.tab !== LETTERS_TAB;
}

/**
 * @param {View} view
 * @param {string} tab
 * @param {string} label
 */
function tabLink(view, tab, label) {
  return el("a", { id: `tab-${tab}`, href: tabHref(view.queue, tab), ariaCurrent: String(tab === view.tab) }, label);
}

/** Starts to copy changes of the controls into the URL. The "/" key focuses the search box. */
export function listenToNavigation() {
  queuePicker.addEventListener("change", () => location.assign(tabHref(queuePicker.value, LETTERS_TAB)));
  searchBox.addEventListener("input", () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => location.replace(hrefWith({ q: searchBox.value.trim() })), SEARCH_DEBOUNCE_MS);
  });
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
    if (event.key !== "/" || isTyping) return;
    event.preventDefault();
    searchBox.focus();
  });
}
