// Draws the whole document from a session: the screen, the drawer and the dialog.

import * as paths from "../api/paths.js";
import { closeDrawer, drawerContent } from "../details/drawer.js";
import { keepingFocus, patch } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { isUrgent } from "../widgets/problems.js";
import { noticeList } from "./notices.js";
import { makePage } from "./page.js";
import { screenContent, screenTitle } from "./screens.js";
import { shell } from "./shell.js";
import { signInForm } from "./sign-in.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Page } from "./page.js" */
/** @import { Session } from "./session.js" */
/** @import { SignInActions } from "./sign-in.js" */

const QUEUES_INTERVAL_MS = 30_000;

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const drawer = /** @type {HTMLDialogElement} */ (document.getElementById("detail"));
const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("ask"));

drawer.addEventListener("cancel", closeDrawer);
drawer.addEventListener("click", (event) => {
  const isOnBackdrop = event.target === drawer && event.offsetX < 0;
  if (isOnBackdrop) closeDrawer();
});

/**
 * @param {Session} session
 * @param {SignInActions & {signOut: () => void}} actions
 */
export function draw(session, actions) {
  const { data, error } = session.reader.read(paths.queues, { intervalMs: QUEUES_INTERVAL_MS });
  if (!data) {
    const problem = error && `${sentence(error.message)} This page keeps trying.`;
    patch(app, signInForm(actions, { problem, isWaiting: !error }));
    return;
  }
  session.wasAccepted = true;

  const page = makePage(session, data);
  session.lastQueue = page.queue?.name ?? session.lastQueue;
  document.title = documentTitle(page);

  // A drawer that opened now would cover the dialog.
  const detail = (drawer.open || !dialog.open) && drawerContent(page);
  // Everything behind the drawer is inert, so the notices move into it.
  const notices = noticeList(session);
  keepingFocus(() => {
    patch(app, [shell(page, screenContent(page), actions.signOut), !detail && notices]);
    if (!session.dialog) showModal(dialog, undefined);
    showModal(drawer, detail && [detail, notices]);
    showModal(dialog, session.dialog?.view());
  });
  dialog.onkeydown = (event) => session.dialog?.onKeyDown(event);
  // A phone's Back gesture sends this event, and no key.
  dialog.oncancel = (event) => {
    event.preventDefault();
    if (event.cancelable) session.dialog?.dismiss();
    else session.dialog?.close();
  };
}

/**
 * Replaces everything with the sign-in form.
 * @param {SignInActions} actions
 * @param {string} [problem]
 */
export function drawSignedOut(actions, problem) {
  document.title = "Wharfage";
  dialog.onkeydown = null;
  dialog.oncancel = null;
  showModal(dialog, undefined);
  showModal(drawer, undefined);
  patch(app, signInForm(actions, { problem }));
  /** @type {HTMLElement | null} */ (app.querySelector("button, input"))?.focus();
}

/**
 * Opens a modal element with this content, or closes and empties it if there is none.
 * @param {HTMLDialogElement} modal
 * @param {Child} content
 */
function showModal(modal, content) {
  if (!content && modal.open) modal.close();
  patch(modal, content);
  if (content && !modal.open) modal.showModal();
}

/**
 * The title starts with the number of problems, so that a tab in the background shows it.
 * @param {Page} page
 */
function documentTitle(page) {
  const count = page.overview.data?.problems.filter(isUrgent).length;
  const title = [screenTitle(page), page.queue?.name, "Wharfage"].filter(Boolean).join(" · ");
  return count ? `(${count}) ${title}` : title;
}
