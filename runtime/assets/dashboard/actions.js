// What the buttons do. Whatever touches more than chosen letters asks first.

import * as api from "./api.js";
import { el, fill, find, part, table } from "./dom.js";
import { letters, number, sentence } from "./format.js";

/** @import { Child } from "./dom.js" */

const TOAST_MS = 6000;
const dialog = find("ask", HTMLDialogElement);
let toastTimer = 0;

/** @param {string} words */
function toast(words) {
  fill("toast", words);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill("toast"), TOAST_MS);
}

/**
 * @param {string} title
 * @param {Child[]} body
 * @param {{label: string, typed?: string}} [agreement] Without it there is only a Close button.
 * @returns {Promise<boolean>}
 */
function ask(title, body, agreement) {
  const typed = agreement?.typed;
  const yes =
    agreement && el("button", { className: typed ? "danger" : "primary", disabled: Boolean(typed) }, agreement.label);
  const input = el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: false });
  input.oninput = () => {
    if (yes) yes.disabled = input.value.trim() !== typed;
  };
  const no = el("button", { type: "button", onclick: () => dialog.close() }, agreement ? "Cancel" : "Close");
  const form = el(
    "form",
    {},
    el("h2", { id: "ask-title" }, title),
    ...body,
    typed && el("label", {}, el("span", {}, "Type ", el("b", {}, typed), " to go on"), input),
    el("div", { className: "buttons" }, no, yes),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dialog.close("yes");
  });
  dialog.returnValue = "";
  dialog.replaceChildren(form);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }),
  );
}

/**
 * A failure stays on screen until it is dismissed.
 * @param {Parameters<typeof api.act>} request
 */
async function perform(...request) {
  clearTimeout(toastTimer);
  fill("toast", "Working…");
  part("work").inert = true;
  const reply = await api.act(...request).catch((error) => new Error(api.reasonOf(error)));
  part("work").inert = false;
  fill("toast");
  if (!(reply instanceof Error)) return reply;
  await ask("That did not finish", [el("p", {}, `${sentence(reply.message)}.`)]);
  return undefined;
}

/** @param {Parameters<typeof api.act>} request */
export async function change(...request) {
  const reply = await perform(...request);
  if (reply) toast(`${sentence(reply.message)}.`);
}

/**
 * Processing always starts with a dry run.
 * @param {string} queue
 * @param {boolean} onlyLook
 */
export async function process(queue, onlyLook) {
  const plan = await perform(queue, "process", { dryRun: true });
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
