// The actions on dead letters that the user has picked one by one.

import * as paths from "../api/paths.js";
import { followRetry } from "../app/follow-retry.js";
import { notify } from "../app/notices.js";
import { closeDrawer } from "../details/drawer.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { ask } from "./dialog.js";
import { field, nameList } from "./fields.js";

/** @import { Letter } from "../api/types/letters.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Session } from "../app/session.js" */

/** @param {{taskType: string | null, taskId: string | null, partner: string | null}} letter */
export function letterName({ taskType, taskId, partner }) {
  return [taskType ?? "(no type)", taskId, partner && `of ${partner}`].filter(Boolean).join(" ");
}

/**
 * Letters that have left the queue can be neither selected nor open.
 * @param {Session} session
 * @param {Letter[]} letters
 */
function forget(session, letters) {
  for (const { id } of letters) session.selection.delete(id);
  closeDrawer();
}

/**
 * @param {QueuePage} page
 * @param {Letter[]} letters
 */
export function retryLetters({ session, queue }, letters) {
  ask(session, {
    title: `Retry ${plural(letters.length, "letter")}?`,
    form: () => ({
      body: [
        h("p", `Each goes back to ${queue.name} now, with all of its attempts.`),
        nameList(letters.map(letterName)),
      ],
      confirm: "Retry",
    }),
    send: (client) => client.post(paths.retry(queue.name, "retry"), { ids: letters.map(({ id }) => id) }),
    done(reply) {
      forget(session, letters);
      void followRetry(session, queue.name, reply);
    },
  });
}

/**
 * @param {QueuePage} page
 * @param {Letter[]} letters
 */
export function archiveLetters({ session, queue }, letters) {
  ask(session, {
    title: `Archive ${plural(letters.length, "letter")}?`,
    form: () => ({
      body: [h("p", "Each becomes a file in the archive, and can be restored."), nameList(letters.map(letterName))],
      confirm: "Archive",
    }),
    send: (client) => client.post(paths.remove(queue.name, "archive"), { ids: letters.map(({ id }) => id) }),
    done(reply) {
      forget(session, letters);
      notify(session, reply.missing?.length ? "warning" : "good", reply.message);
    },
  });
}

/**
 * @param {QueuePage} page
 * @param {Letter} letter
 * @param {string} body
 */
export function editLetter({ session, queue }, letter, body) {
  const isJson = letter.bodyText === null;
  // A browser's text area turns every line ending into a line feed.
  const lineEnding = body.includes("\r\n") ? "\r\n" : "\n";
  /** @param {FormData} values */
  const editedBody = (values) => String(values.get("body") ?? body).replaceAll(/\r?\n/g, lineEnding);
  ask(session, {
    title: `Edit and retry ${letterName(letter)}`,
    isWide: true,
    form: (values) => ({
      body: field(
        "The new body",
        h("textarea", { name: "body", rows: 16, spellcheck: "false", autofocus: true }, body),
        (isJson && jsonProblem(editedBody(values))) || "The original goes to the archive.",
      ),
      confirm: "Retry",
      obstacle: isJson && jsonProblem(editedBody(values)),
    }),
    send: (client, values) => client.post(paths.edit(queue.name, letter.id), { bodyText: editedBody(values) }),
    done(reply) {
      forget(session, [letter]);
      void followRetry(session, queue.name, reply);
    },
  });
}

/** @param {string} text */
function jsonProblem(text) {
  try {
    JSON.parse(text);
    return false;
  } catch (error) {
    return `The body was JSON, and must still be JSON. ${/** @type {SyntaxError} */ (error).message}`;
  }
}
