// Asks the user questions in a modal dialog, and reports how an action went.

import { byId, el, setContent, typedById } from "./dom.js";
import { capitalize, errorMessage } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * The way in which the user confirms a dialog.
 * @typedef {object} Confirmation
 * @property {string} label This is the label of the button that confirms.
 * @property {string} [mustType] The button is disabled until the user has typed this text.
 */

const TOAST_DURATION_MS = 6000;
const CONFIRMED = "yes";

const dialog = typedById("ask", HTMLDialogElement);
let toastTimer = 0;

/** @param {string} text */
function showToast(text) {
  setContent("toast", text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setContent("toast"), TOAST_DURATION_MS);
}

/**
 * Asks a question, and returns whether the user confirmed it.
 * @param {string} title
 * @param {Child[]} body
 * @param {Confirmation} confirmation
 * @returns {Promise<boolean>}
 */
export function askToConfirm(title, body, { label, mustType }) {
  const confirmButton = el("button", { className: mustType ? "danger" : "primary" }, label);
  const guard = mustType && typeToConfirmField(mustType, confirmButton);
  return openDialog(title, [...body, guard], [closeButton("Cancel"), confirmButton]);
}

/**
 * Shows a dialog that has only a Close button, and waits until the user closes it.
 * @param {string} title
 * @param {Child[]} body
 */
export async function showMessage(title, body) {
  await openDialog(title, body, [closeButton("Close")]);
}

/**
 * Makes a field that keeps `confirmButton` disabled until the user has typed `expected` into it.
 * @param {string} expected
 * @param {HTMLButtonElement} confirmButton
 */
function typeToConfirmField(expected, confirmButton) {
  const input = el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: false });
  confirmButton.disabled = true;
  input.oninput = () => {
    confirmButton.disabled = input.value.trim() !== expected;
  };
  return el("label", {}, el("span", {}, "Type ", el("b", {}, expected), " to go on"), input);
}

/** @param {string} label */
const closeButton = (label) => el("button", { type: "button", onclick: () => dialog.close() }, label);

/**
 * Opens the dialog, waits until it closes, and returns whether its form was submitted.
 * @param {string} title
 * @param {Child[]} body
 * @param {HTMLButtonElement[]} buttons
 * @returns {Promise<boolean>}
 */
function openDialog(title, body, buttons) {
  const heading = el("h2", { id: "ask-title" }, title);
  const form = el("form", {}, heading, ...body, el("div", { className: "buttons" }, ...buttons));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dialog.close(CONFIRMED);
  });
  dialog.returnValue = "";
  dialog.replaceChildren(form);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === CONFIRMED), { once: true });
  });
}

/**
 * Blocks the tabs until a request has finished, and returns its reply. If the request fails, the
 * error stays on screen until the user dismisses it, and the result is undefined.
 * @template Reply
 * @param {Promise<Reply>} request
 */
export async function waitForReply(request) {
  clearTimeout(toastTimer);
  setContent("toast", "Working…");
  byId("work").inert = true;
  const reply = await request.catch((error) => new Error(errorMessage(error)));
  byId("work").inert = false;
  setContent("toast");

  if (reply instanceof Error) {
    await showMessage("That did not finish", [el("p", {}, `${capitalize(reply.message)}.`)]);
    return undefined;
  }
  return reply;
}

/**
 * Waits for a request as `waitForReply` does, and then shows the reply's message in a toast.
 * @param {Promise<{message: string}>} request
 */
export async function reportOutcome(request) {
  const reply = await waitForReply(request);
  if (reply) showToast(`${capitalize(reply.message)}.`);
}
