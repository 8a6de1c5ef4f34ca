// Asking the user, and saying how an action went.

import * as api from "./api.js";
import { el, fill, find, part } from "./dom.js";
import { sentence } from "./format.js";

/** @import { Child } from "./dom.js" */

const TOAST_MS = 6000;
const dialog = find("ask", HTMLDialogElement);
let toastTimer = 0;

/** @param {string} words */
export function toast(words) {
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
export function ask(title, body, agreement) {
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
 * @template Reply
 * @param {Promise<Reply>} request
 */
export async function perform(request) {
  clearTimeout(toastTimer);
  fill("toast", "Working…");
  part("work").inert = true;
  const reply = await request.catch((error) => new Error(api.reasonOf(error)));
  part("work").inert = false;
  fill("toast");
  if (!(reply instanceof Error)) return reply;
  await ask("That did not finish", [el("p", {}, `${sentence(reply.message)}.`)]);
  return undefined;
}

/** @param {Promise<{message: string}>} request */
export async function tell(request) {
  const reply = await perform(request);
  if (reply) toast(`${sentence(reply.message)}.`);
}

/**
 * A button in a table. The page is brought up to date after its action.
 * @param {string} id It must say all that the action depends on, since a refresh keeps a button that looks the same.
 * @param {string} label
 * @param {() => Promise<unknown>} action
 */
export const button = (id, label, action) =>
  el(
    "button",
    { id, className: "small", onclick: () => action().then(() => dispatchEvent(new Event("changed"))) },
    label,
  );

/**
 * @param {string} name
 * @param {HTMLElement} input
 */
export const field = (name, input) => el("label", {}, el("span", {}, name), input);
