// What the buttons do. Whatever touches more than chosen letters asks first.

import * as api from "./api.js";
import { ask, field, perform, tell } from "./dialog.js";
import { el, table } from "./dom.js";
import { letters, number } from "./format.js";
import { start } from "./view.js";

/** @import { Child } from "./dom.js" */

/** @param {Parameters<typeof api.act>} request */
export const change = (...request) => tell(api.act(...request));

/**
 * Processing always starts with a dry run.
 * @param {string} queue
 * @param {boolean} onlyLook
 */
export async function process(queue, onlyLook) {
  const plan = await perform(api.act(queue, "process", { dryRun: true }));
  if (!plan) return;
  const row = (/** @type {Child} */ name, /** @type {number[]} */ ...counts) => ({
    cells: [name, ...counts.map((count) => (count === 0 ? el("span", { className: "quiet" }, "0") : number(count)))],
  });
  const rows = Object.entries(plan.actions).map(([name, { retry, archive, keep }]) => row(name, retry, archive, keep));
  const all = row(el("b", {}, "All"), plan.retriedCount, plan.archivedCount, plan.keptCount);
  const body = [
    table([["Category"], ["Retry"], ["Archive"], ["Keep"]], [...rows, all]),
    el("p", { className: "quiet" }, `Nothing has changed${onlyLook ? "" : " yet"}.`),
  ];
  // Letters that arrive while the question is open were not in the plan.
  const maxMessages = Math.max(1, plan.retriedCount + plan.archivedCount + plan.keptCount);
  if (await ask(onlyLook ? "Dry run" : `Process ${queue}?`, body, onlyLook ? undefined : { label: "Process" }))
    await change(queue, "process", { maxMessages });
}

/**
 * @param {string} queue
 * @param {number} count
 */
export async function retryAll(queue, count) {
  const body = [
    el("p", {}, `Every dead letter goes back to ${queue} with its attempts reset, whatever the list is filtered by.`),
  ];
  if (await ask(`Retry all ${letters(count)}?`, body, { label: "Retry all" })) await change(queue, "retryAll", {});
}

/**
 * @param {string} queue
 * @param {number} count
 */
export async function purge(queue, count) {
  const body = [
    el(
      "p",
      {},
      "Every dead letter is deleted for good, new arrivals too, whatever the list is filtered by. None is archived.",
    ),
  ];
  if (await ask(`Purge all ${letters(count)}?`, body, { label: "Purge", typed: queue }))
    await change(queue, "purge", { confirm: true });
}

/**
 * @param {string} queue
 * @param {Record<string, string>} filter
 * @param {string} what The letters, in words.
 */
export async function redrive(queue, filter, what) {
  const rate = el("input", { value: "50/s", required: true });
  const most = el("input", { type: "number", value: "20", min: "0", max: "100", required: true });
  const body = [
    el("p", {}, "A few go first, and more for as long as they succeed. Letters that arrive meanwhile are left alone."),
    field("Up to this rate", rate),
    field("Stop when more than this percentage fail again", most),
  ];
  if (!(await ask(`Redrive ${what}?`, body, { label: "Redrive" }))) return;
  const request = { filter, rate: rate.value, maxFailurePercent: most.valueAsNumber };
  if (await perform(api.post(["dlq", queue, "redrives"], request))) location.assign(start(queue, "redrives"));
}

/**
 * @param {string} queue
 * @param {api.Letter} letter
 */
export async function edit(queue, letter) {
  const text = el("textarea", {
    rows: 14,
    spellcheck: false,
    value: letter.bodyText ?? JSON.stringify(letter.taskInfo, null, 2),
  });
  text.oninput = () => {
    try {
      if (letter.bodyText === null) JSON.parse(text.value);
      text.setCustomValidity("");
    } catch (error) {
      text.setCustomValidity(api.reasonOf(error));
    }
  };
  const body = [field("The new body", text), el("p", { className: "quiet" }, "The original goes to the archive.")];
  if (await ask("Edit and retry", body, { label: "Retry" }))
    await tell(api.post(["dlq", queue, "messages", letter.id, "edit"], { bodyText: text.value }));
}
