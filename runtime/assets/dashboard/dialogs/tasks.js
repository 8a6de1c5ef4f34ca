// The actions that make tasks run: running waiting tasks now, resetting trackers, and restoring
// letters from the archive.

import * as paths from "../api/paths.js";
import { followRetry } from "../app/follow-retry.js";
import { notify } from "../app/notices.js";
import { closeDrawer } from "../details/drawer.js";
import { h } from "../lib/dom.js";
import { capitalize, plural } from "../lib/format.js";
import { callout, facts } from "../widgets/basics.js";
import { waitReasonName } from "../widgets/states.js";
import { ask } from "./dialog.js";
import { choice, dropdown, field, nameList, textOf } from "./fields.js";
import { letterName } from "./letters.js";

/** @import { ArchiveEntry } from "../api/types/letters.js" */
/** @import { Task, Tracker } from "../api/types/tasks.js" */
/** @import { Page, QueuePage } from "../app/page.js" */
/** @import { Child } from "../lib/dom.js" */

/**
 * @typedef {object} TaskFilter
 * @property {string} [id]
 * @property {string} [state]
 * @property {string} [waitReason]
 * @property {string | null} [partner] Null means the tasks that have no partner.
 * @property {string} [taskType]
 * @property {string} [route]
 * @property {Record<string, string>} [labels]
 */

/** @param {string | null | undefined} waitReason */
function heldAgainWarning(waitReason) {
  if (waitReason === "paused") return callout("warning", "A task is held again for as long as its pause lasts.");
  if (waitReason === "breaker-open") {
    return callout("warning", "One task tests each open breaker. Unless it succeeds, they are all held again.");
  }
  return h("p.quiet", "A task keeps its attempts. If it is paused, or its breaker is open, it is held again.");
}

/**
 * @param {QueuePage} page
 * @param {Task} task
 */
export function runTaskNow(page, { id, partner, waitReason }) {
  const body = [h("p", "The task goes to the work queue without waiting for its time."), heldAgainWarning(waitReason)];
  hurry(page, { id, partner }, `Run ${id} now?`, body);
}

/**
 * The host acts on whatever waits when it gets the request, so the dialog promises no count.
 * @param {QueuePage} page
 * @param {TaskFilter} filter
 */
export function runMatchingNow(page, filter) {
  const { id, state, waitReason, partner, taskType, route, labels = {} } = filter;
  const anyState = id || waitReason ? "Any that waits" : "Retrying or held, but not scheduled";
  hurry(page, filter, "Run these waiting tasks now?", [
    h("p", "Every task that matches when you confirm goes to the work queue at once, even one that is not listed yet."),
    facts([
      ["Queue", page.queue.name],
      ["Task", id],
      ["State", state ? capitalize(state) : anyState],
      ["Waits for", waitReason && waitReasonName(waitReason)],
      ["Partner", partner || (page.queue.hasPartners && (partner === null ? "No partner" : "Every partner"))],
      ["Task type", taskType],
      ["Route", route],
      ...Object.entries(labels),
    ]),
    heldAgainWarning(waitReason),
  ]);
}

/**
 * @param {QueuePage} page
 * @param {TaskFilter} filter
 * @param {string} title
 * @param {Child} body
 */
function hurry({ session, queue }, filter, title, body) {
  const noPartner = filter.partner === null && { partner: "" };
  ask(session, {
    title,
    form: () => ({ body, confirm: "Run now" }),
    send: (client) =>
      client.post(paths.hurry(queue.name), { filter: { ...paths.withoutBlanks(filter), ...noPartner } }),
    // The tasks have only been moved, so nothing is known to have gone well.
    done: (reply) => notify(session, reply.hurriedCount > 0 ? "notice" : "warning", reply.message),
  });
}

/** @param {Tracker} tracker */
export const trackerName = ({ taskType, key }) => `${taskType} ${key.join(", ")}`;

/**
 * @param {Page} page
 * @param {Tracker[]} trackers
 */
export function resetTrackers({ session }, trackers) {
  ask(session, {
    title: `Reset ${plural(trackers.length, "tracker")}?`,
    form: () => ({
      body: [
        h("p", "The host forgets each key, so the next task with that key runs, even if one has already succeeded."),
        nameList(trackers.map(trackerName)),
      ],
      confirm: "Reset",
      isDangerous: true,
    }),
    send: (client) => client.post(paths.resetTrackers, { ids: trackers.map(({ id }) => id) }),
    done({ resetCount }) {
      for (const { id } of trackers) session.selection.delete(id);
      closeDrawer();
      const reset = `reset ${plural(resetCount, "tracker")}`;
      if (resetCount === trackers.length) notify(session, "good", reset);
      else notify(session, "warning", `${reset} of the ${trackers.length} that you chose`);
    },
  });
}

/**
 * @param {Page} page
 * @param {Pick<ArchiveEntry, "file" | "queue" | "taskType" | "taskId" | "partner">[]} entries
 */
export function restoreFiles({ session, queues }, entries) {
  const origins = [...new Set(entries.map(({ queue }) => queue))];
  const isKnown = origins.every((origin) => queues.some(({ name }) => name === origin));
  const ownQueue = isKnown ? `Where it came from: ${origins.join(", ")}` : "Choose a queue";
  /** @type {[string, string][]} */
  const options = queues.map(({ name }) => [name, name]);
  /** @param {FormData} values */
  const isToDlq = (values) => values.get("as") === "letter";
  ask(session, {
    title: `Restore ${plural(entries.length, "letter")}?`,
    form: () => ({
      body: [
        nameList(entries.map(letterName)),
        h(
          "fieldset",
          h("legend", "Restore each one"),
          choice("As a task, which runs now", { name: "as", value: "task", defaultChecked: true }),
          choice("As a dead letter", { name: "as", value: "letter" }),
        ),
        field("Into", dropdown("queue", [["", ownQueue], ...options], { required: !isKnown })),
        h("p.quiet", "The files are kept, so restoring one twice sends it twice."),
      ],
      confirm: "Restore",
    }),
    send: (client, values) =>
      client.post(paths.restore, {
        files: entries.map(({ file }) => file),
        queue: textOf(values, "queue") || null,
        toDlq: isToDlq(values),
      }),
    done(reply, values) {
      for (const { file } of entries) session.selection.delete(file);
      closeDrawer();
      const queue = textOf(values, "queue") || (origins.length === 1 && origins[0]);
      if (queue && !isToDlq(values)) void followRetry(session, queue, reply);
      else notify(session, "good", reply.message);
    },
  });
}
