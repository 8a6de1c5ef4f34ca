// The notices in the corner of the page, which say how actions have ended.

import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { icon, toneIcon } from "../widgets/icons.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Tone } from "../widgets/basics.js" */
/** @import { Session } from "./session.js" */

/** @typedef {{key: string, tone: Tone, title: string, body?: Child}} Notice */

const MAX_NOTICES = 3;
const GOOD_NEWS_MS = 10_000;

let nextKey = 0;

/**
 * Shows a notice. Good news leaves by itself, and anything else stays until it is dismissed.
 * @param {Session} session
 * @param {Tone} tone
 * @param {string} message
 * @returns {Notice} The caller can change the notice later.
 */
export function notify(session, tone, message) {
  nextKey += 1;
  const notice = { key: String(nextKey), tone, title: sentence(message) };
  session.notices = [...session.notices, notice].slice(-MAX_NOTICES);
  if (tone === "good") setTimeout(() => dismiss(session, notice), GOOD_NEWS_MS);
  session.redraw();
  return notice;
}

/**
 * @param {Session} session
 * @param {Notice} notice
 */
function dismiss(session, notice) {
  session.notices = session.notices.filter((other) => other !== notice);
  session.redraw();
}

/** @param {Session} session */
export function noticeList(session) {
  const notices = session.notices.map((notice) =>
    h(
      "div.toast",
      { key: notice.key },
      toneIcon(notice.tone),
      h("div.stack.tight", h("p", notice.title), notice.body),
      h("button.plain.square", { "aria-label": "Dismiss", onclick: () => dismiss(session, notice) }, icon("close")),
    ),
  );
  return h("div", { id: "notices", role: "status", "aria-atomic": "false" }, notices);
}
