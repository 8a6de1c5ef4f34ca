// One letter, in a drawer: its failure, attempts, body and headers.

import { edit } from "./actions.js";
import * as api from "./api.js";
import { el, empty, facts, fill, find, table } from "./dom.js";
import { ago, clock, duration, exactly, number, text } from "./format.js";
import { current, href } from "./view.js";

/** @import { View } from "./view.js" */

const HISTORY = "x-wharfage-history";
const drawer = find("detail", HTMLDialogElement);

/** The queue and id of the letter that is shown. */
let shown = "";
/** The id of its link in the list. */
let opener = "";

drawer.addEventListener("close", () => {
  if (drawer.open) return;
  shown = "";
  // The browser would return to the link as it was, but a refresh may have replaced that.
  document.getElementById(opener)?.focus();
  if (current().letter) location.hash = href({ letter: "" });
});
drawer.addEventListener("click", (event) => {
  if (event.target === drawer && event.offsetX < 0) drawer.close();
});

/** @param {unknown} history Anyone who can publish can write this header, so its shape is not trusted. */
function attempts(history) {
  const runs = Array.isArray(history) ? history.filter((run) => typeof run?.at === "number") : [];
  const cells = (/** @type {Record<string, unknown>} */ run) => [
    text(run.attempt),
    clock(Number(run.at)),
    duration(Number(run["duration-ms"])),
    text(run.reason),
  ];
  return runs.length > 0
    ? [
        el("h3", {}, "Attempts"),
        table(
          [["Run"], ["Ended"], ["Took"], ["Reason"]],
          runs.map((run) => ({ cells: cells(run) })),
        ),
      ]
    : [];
}

/** @param {Record<string, unknown>} fields */
const listed = (fields) =>
  facts(Object.entries(fields).map(([name, value]) => [name, value === null ? null : text(value)]));

/** @param {api.Letter} letter */
function article(letter) {
  const { [HISTORY]: history, ...headers } = letter.headers;
  const notes = [
    `${number(letter.bodySize)} bytes`,
    letter.bodyBase64 !== null && "binary, as Base64",
    letter.bodyTruncated && "only its start is shown",
  ];
  return el(
    "article",
    {},
    el("h3", {}, "Reason"),
    el("pre", { tabIndex: 0 }, letter.errorMessage),
    facts([
      ["Failed", letter.enqueuedAt && `${exactly(letter.enqueuedAt)} (${ago(letter.enqueuedAt)})`],
      ["Category", `${letter.category}, ${letter.severity} severity`],
      ["Code", letter.code],
      ["Partner", letter.partner],
      ["Handler", letter.plugin && `${letter.plugin}, on route ${letter.route ?? "unknown"}`],
      ["Retries", letter.retryCount],
      ["Id", el("code", {}, letter.id)],
    ]),
    ...attempts(history),
    el("h3", {}, "Body ", el("small", {}, notes.filter(Boolean).join(", "))),
    el("pre", { tabIndex: 0 }, letter.bodyText ?? letter.bodyBase64 ?? JSON.stringify(letter.taskInfo, null, 2)),
    el("h3", {}, "Properties"),
    listed(letter.properties),
    el("h3", {}, "Headers"),
    listed(headers),
  );
}

/**
 * Opens, changes or closes the drawer to match the view.
 * @param {View} view
 * @param {((action: "retry" | "archive", ids: string[]) => void) | undefined} act Undefined for a viewer.
 * @param {boolean} mayArchive
 */
export async function showDetail(view, act, mayArchive) {
  const wanted = view.letter && `${view.queue} ${view.letter}`;
  if (wanted === shown) return;
  shown = wanted;
  if (!wanted) return drawer.close();
  opener = `open-${view.letter}`;

  const bar = (/** @type {string} */ title, /** @type {HTMLElement[]} */ ...buttons) =>
    el(
      "div",
      { className: "bar" },
      el("h2", { id: "detail-title" }, title),
      el("span", { className: "spacer" }),
      ...buttons,
      el("button", { id: "close-detail", className: "plain", onclick: () => drawer.close() }, "Close"),
    );
  const button = (/** @type {"retry" | "archive"} */ action, /** @type {string} */ label, className = "") =>
    el(
      "button",
      {
        className,
        disabled: !act,
        hidden: action === "archive" && Boolean(act) && !mayArchive,
        onclick: () => {
          drawer.close();
          act?.(action, [view.letter]);
        },
      },
      label,
    );
  const editButton = (/** @type {api.Letter} */ letter) =>
    el(
      "button",
      {
        disabled: !act || letter.bodyTruncated || letter.bodyBase64 !== null,
        onclick: () => {
          drawer.close();
          void edit(view.queue, letter).then(() => dispatchEvent(new Event("changed")));
        },
      },
      "Edit…",
    );
  fill("detail", bar("Loading…"), el("article", {}, el("div", { className: "loading" })));
  if (!drawer.open) drawer.showModal();
  const contents = await api.letter(view.queue, view.letter).then(
    (letter) => [
      bar(
        letter.taskType ?? "(no type)",
        button("retry", "Retry", "primary"),
        editButton(letter),
        button("archive", "Archive"),
      ),
      article(letter),
    ],
    (error) => [bar("Letter"), empty("It cannot be shown", api.reasonOf(error))],
  );
  if (shown === wanted) fill("detail", ...contents);
}
