// The form that asks for a token, and offers single sign-on if the host has it.

import { h } from "../lib/dom.js";
import { brand } from "../widgets/icons.js";

/**
 * @typedef {object} SignInActions
 * @property {(token: string) => void} signIn
 * @property {() => void} [singleSignOn] This is missing if the host offers none.
 */

/**
 * @param {SignInActions} actions
 * @param {{problem?: string, isWaiting?: boolean}} state
 */
export function signInForm({ signIn, singleSignOn }, { problem, isWaiting = false }) {
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const values = new FormData(/** @type {HTMLFormElement} */ (event.target));
    signIn(String(values.get("token")).trim());
  };
  const input = h("input", { name: "token", type: "password", autocomplete: "current-password", required: true });
  return h(
    "main.sign-in",
    h(
      "form.panel",
      { onsubmit },
      h("h1", brand()),
      singleSignOn && h("button.primary", { type: "button", onclick: singleSignOn }, "Use single sign-on"),
      h("label.field", h("span", "Token"), input),
      h("p.critical", { id: "sign-in-error", role: "alert" }, problem),
      h(singleSignOn ? "button" : "button.primary", isWaiting ? "Signing in…" : "Sign in"),
      h(
        "p.quiet",
        ["Use one of ", h("code", "admin.tokens"), ", or else the one in ", h("code", "state/admin.token"), ". "],
        "This tab keeps the token until it is closed.",
      ),
    ),
  );
}
