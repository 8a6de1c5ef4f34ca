// The actions on dead letters. An action that affects more than the letters that the user has
// selected asks for confirmation first.

import * as api from "./api.js";
import { askToConfirm, reportOutcome, showMessage, waitForReply } from "./dialog.js";
import { el } from "./dom.js";
import { errorMessage, formatLetterCount, formatNumber } from "./format.js";
import { tabHref } from "./view.js";
import { formField, note, table } from "./widgets.js";

/** @import { Letter, ProcessResult } from "./types.js" */

/**
 * Shows what `process` would do with a queue's dead letters, and changes nothing.
 * @param {string} queue
 */
export async function dryRun(queue) {
  const plan = await fetchPlan(queue);
  if (plan) await showMessage("Dry run", [planTable(plan), note("Nothing has changed.")]);
}

/**
 * Retries, archives or keeps each dead letter according to its category. The user first sees the
 * result of a dry run, and confirms it.
 * @param {string} queue
 */
export async function process(queue) {
  const plan = await fetchPlan(queue);
  if (!plan) return;
  const body = [planTable(plan), note("Nothing has changed yet.")];
  const confirmed = await askToConfirm(`Process ${queue}?`, body, { label: "Process" });
  if (!confirmed) return;

  // Letters that arrived while the dialog was open were not in the plan, so they are left out.
  const maxMessages = Math.max(1, plan.retriedCount + plan.archivedCount + plan.keptCount);
  await reportOutcome(api.runAction(queue, "process", { maxMessages }));
}

/** @param {string} queue */
const fetchPlan = (queue) => waitForReply(api.runAction(queue, "process", { dryRun: true }));

/** @param {ProcessResult} plan */
function planTable(plan) {
  const rows = [];
  for (const [category, { retry, archive, keep }] of Object.entries(plan.actions)) {
    rows.push([category, countCell(retry), countCell(archive), countCell(keep)]);
  }
  rows.push([
    el("b", {}, "All"),
    countCell(plan.retriedCount),
    countCell(plan.archivedCount),
    countCell(plan.keptCount),
  ]);
  return table([["Category"], ["Retry"], ["Archive"], ["Keep"]], rows);
}

/** @param {number} count */
const countCell = (count) => (count === 0 ? el("span", { className: "quiet" }, "0") : formatNumber(count));

/**
 * Sends every dead letter back to the work queue.
 * @param {string} queue
 * @param {number} letterCount
 */
export async function retryAll(queue, letterCount) {
  const title = `Retry all ${formatLetterCount(letterCount)}?`;
  const warning = `Every dead letter goes back to ${queue} with its attempts reset, whatever the list is filtered by.`;
  const confirmed = await askToConfirm(title, [el("p", {}, warning)], { label: "Retry all" });
  if (confirmed) await reportOutcome(api.runAction(queue, "retryAll", {}));
}

/**
 * Deletes every dead letter. The user must type the queue's name to confirm.
 * @param {string} queue
 * @param {number} letterCount
 */
export async function purge(queue, letterCount) {
  const title = `Purge all ${formatLetterCount(letterCount)}?`;
  const warning =
    "Every dead letter is deleted for good, new arrivals too, whatever the list is filtered by. None is archived.";
  const confirmed = await askToConfirm(title, [el("p", {}, warning)], { label: "Purge", mustType: queue });
  if (confirmed) await reportOutcome(api.runAction(queue, "purge", { confirm: true }));
}

/**
 * Starts a redrive of the dead letters that match a filter, and opens the Redrives tab.
 * @param {string} queue
 * @param {Record<string, string>} filter
 * @param {string} description The dialog's title uses these words for the matching letters.
 */
export async function redrive(queue, filter, description) {
  const rateInput = el("input", { value: "50/s", required: true });
  const maxFailureInput = el("input", { type: "number", value: "20", min: "0", max: "100", required: true });
  const body = [
    el("p", {}, "A few go first, and more for as long as they succeed. Letters that arrive meanwhile are left alone."),
    formField("Up to this rate", rateInput),
    formField("Stop when more than this percentage fail again", maxFailureInput),
  ];
  const confirmed = await askToConfirm(`Redrive ${description}?`, body, { label: "Redrive" });
  if (!confirmed) return;

  const request = { filter, rate: rateInput.value, maxFailurePercent: maxFailureInput.valueAsNumber };
  const started = await waitForReply(api.post(["dlq", queue, "redrives"], request));
  if (started) location.assign(tabHref(queue, "redrives"));
}

/**
 * Lets the user change a dead letter's body, and retries the letter with the new body.
 * @param {string} queue
 * @param {Letter} letter
 */
export async function editAndRetry(queue, letter) {
  const isJson = letter.bodyText === null;
  const editor = el("textarea", {
    rows: 14,
    spellcheck: false,
    value: letter.bodyText ?? JSON.stringify(letter.taskInfo, null, 2),
  });
  // A body that was JSON must still be JSON, or the form cannot be submitted.
  editor.oninput = () => {
    try {
      if (isJson) JSON.parse(editor.value);
      editor.setCustomValidity("");
    } catch (error) {
      editor.setCustomValidity(errorMessage(error));
    }
  };
  const body = [formField("The new body", editor), note("The original goes to the archive.")];
  const confirmed = await askToConfirm("Edit and retry", body, { label: "Retry" });
  if (!confirmed) return;

  await reportOutcome(api.post(["dlq", queue, "messages", letter.id, "edit"], { bodyText: editor.value }));
}
