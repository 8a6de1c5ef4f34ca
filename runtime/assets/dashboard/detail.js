// The drawer that shows one dead letter, with its failure, attempts, body and headers.

import { editAndRetry } from "./actions.js";
import * as api from "./api.js";
import { el, setContent, typedById } from "./dom.js";
import {
  errorMessage,
  formatAge,
  formatDateTime,
  formatDuration,
  formatNumber,
  formatTimeOfDay,
  formatValue,
} from "./format.js";
import { currentView, hrefWith } from "./view.js";
import { definitionList, emptyState, requestUpdate, table } from "./widgets.js";

/** @import { Letter } from "./types.js" */
/** @import { View } from "./view.js" */

/**
 * What the caller may do with a letter, and the function that does it.
 * @typedef {object} LetterControls
 * @property {boolean} mayChange
 * @property {boolean} mayArchive
 * @property {(action: "retry" | "archive", ids: string[]) => void} runAction
 */

const HISTORY_HEADER = "x-wharfage-history";
const drawer = typedById("detail", HTMLDialogElement);

/** This holds the queue and the id of the letter in the drawer, or "" if the drawer is closed. */
let shownKey = "";
/** This is the id of that letter's link in the list. */
let openerLinkId = "";

drawer.addEventListener("close", () => {
  // The event comes a little after the closing, and another letter may have been opened by then.
  if (drawer.open) return;
  shownKey = "";
  // The browser would return the focus to the original link, but a refresh may have replaced it.
  document.getElementById(openerLinkId)?.focus();
  if (currentView().letter) location.hash = hrefWith({ letter: "" });
});

drawer.addEventListener("click", (event) => {
  const isOnBackdrop = event.target === drawer && event.offsetX < 0;
  if (isOnBackdrop) drawer.close();
});

/**
 * Opens, changes or closes the drawer to match the view.
 * @param {View} view
 * @param {LetterControls} controls
 */
export async function showDetail(view, controls) {
  const key = view.letter ? `${view.queue} ${view.letter}` : "";
  if (key === shownKey) return;
  shownKey = key;
  if (!key) {
    drawer.close();
    return;
  }
  openerLinkId = `open-${view.letter}`;

  setContent("detail", titleBar("Loading…"), el("article", {}, el("div", { className: "loading" })));
  if (!drawer.open) drawer.showModal();
  const contents = await api.getLetter(view.queue, view.letter).then(
    (letter) => [
      titleBar(letter.taskType ?? "(no type)", letterButtons(view, letter, controls)),
      letterArticle(letter),
    ],
    (error) => [titleBar("Letter"), emptyState("It cannot be shown", errorMessage(error))],
  );
  // The user may have closed the drawer, or opened another letter, while this one was loading.
  if (shownKey === key) setContent("detail", ...contents);
}

/**
 * @param {string} title
 * @param {HTMLElement[]} [buttons]
 */
function titleBar(title, buttons = []) {
  return el(
    "div",
    { className: "bar" },
    el("h2", { id: "detail-title" }, title),
    el("span", { className: "spacer" }),
    ...buttons,
    el("button", { id: "close-detail", className: "plain", onclick: () => drawer.close() }, "Close"),
  );
}

/**
 * Makes the Retry, Edit and Archive buttons. A viewer sees all three, disabled. A partner, who may
 * change letters but not archive them, does not see Archive.
 * @param {View} view
 * @param {Letter} letter
 * @param {LetterControls} controls
 */
function letterButtons(view, letter, { mayChange, mayArchive, runAction }) {
  const retry = drawerButton("Retry", () => runAction("retry", [view.letter]));
  retry.className = "primary";
  retry.disabled = !mayChange;

  const edit = drawerButton("Edit…", () => editAndRetry(view.queue, letter).then(requestUpdate));
  edit.disabled = !mayChange || letter.bodyTruncated || letter.bodyBase64 !== null;

  const archive = drawerButton("Archive", () => runAction("archive", [view.letter]));
  archive.disabled = !mayChange;
  archive.hidden = mayChange && !mayArchive;

  return [retry, edit, archive];
}

/**
 * Makes a button that closes the drawer and then runs an action.
 * @param {string} label
 * @param {() => void} action
 */
function drawerButton(label, action) {
  const button = el("button", {}, label);
  button.onclick = () => {
    drawer.close();
    action();
  };
  return button;
}

/** @param {Letter} letter */
function letterArticle(letter) {
  const { [HISTORY_HEADER]: history, ...otherHeaders } = letter.headers;
  const body = letter.bodyText ?? letter.bodyBase64 ?? JSON.stringify(letter.taskInfo, null, 2);
  return el(
    "article",
    {},
    el("h3", {}, "Reason"),
    el("pre", { tabIndex: 0 }, letter.errorMessage),
    definitionList([
      ["Failed", letter.enqueuedAt && `${formatDateTime(letter.enqueuedAt)} (${formatAge(letter.enqueuedAt)})`],
      ["Category", `${letter.category}, ${letter.severity} severity`],
      ["Code", letter.code],
      ["Partner", letter.partner],
      ["Handler", letter.plugin && `${letter.plugin}, on route ${letter.route ?? "unknown"}`],
      ["Retries", letter.retryCount],
      ["Id", el("code", {}, letter.id)],
    ]),
    ...attemptsSection(history),
    el("h3", {}, "Body ", el("small", {}, describeBody(letter))),
    el("pre", { tabIndex: 0 }, body),
    el("h3", {}, "Properties"),
    fieldList(letter.properties),
    el("h3", {}, "Headers"),
    fieldList(otherHeaders),
  );
}

/** @param {Letter} letter */
function describeBody(letter) {
  const remarks = [`${formatNumber(letter.bodySize)} bytes`];
  if (letter.bodyBase64 !== null) remarks.push("binary, as Base64");
  if (letter.bodyTruncated) remarks.push("only its start is shown");
  return remarks.join(", ");
}

/**
 * Makes the heading and the table of a letter's failed runs, if it has any.
 * @param {unknown} history Any publisher can write this header, so its shape is not trusted.
 */
function attemptsSection(history) {
  if (!Array.isArray(history)) return [];
  const runs = history.filter((run) => typeof run?.at === "number");
  if (runs.length === 0) return [];
  return [el("h3", {}, "Attempts"), table([["Run"], ["Ended"], ["Took"], ["Reason"]], runs.map(attemptRow))];
}

/** @param {Record<string, unknown>} run */
function attemptRow(run) {
  return [
    formatValue(run.attempt),
    formatTimeOfDay(Number(run.at)),
    formatDuration(Number(run["duration-ms"])),
    formatValue(run.reason),
  ];
}

/**
 * Lists a letter's properties or headers, except those that are null.
 * @param {Record<string, unknown>} fields
 */
function fieldList(fields) {
  const present = Object.entries(fields).filter(([, value]) => value !== null);
  return definitionList(present.map(([name, value]) => [name, formatValue(value)]));
}
