// One tracker, with the task that it last saw.

import * as paths from "../api/paths.js";
import { resetTrackers, trackerName } from "../dialogs/tasks.js";
import { formatDuration } from "../lib/format.js";
import { adminButton, codeBlock, emptyState, facts, link, section, timeAndAge } from "../widgets/basics.js";
import { taskHref } from "../widgets/links.js";
import { loaded } from "../widgets/loaded.js";
import { trackerBadge } from "../widgets/states.js";

/** @import { Tracker } from "../api/types/tasks.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Detail } from "./drawer.js" */

/**
 * @param {QueuePage} page
 * @returns {Detail}
 */
export function trackerDetail(page) {
  const read = page.read(paths.trackers({ queue: page.queue.name, id: page.address.tracker }));
  const tracker = read.data?.trackers[0];
  return {
    kind: "Tracker",
    title: tracker ? trackerName(tracker) : "Tracker",
    actions: tracker && adminButton(page, "Reset…", () => resetTrackers(page, [tracker]), { kind: "danger" }),
    body: loaded(read, () =>
      tracker ? trackerBody(tracker) : emptyState("There is no such tracker", "It has been reset, or has expired."),
    ),
  };
}

/** @param {Tracker} tracker */
function trackerBody(tracker) {
  const { queue, taskId, partner, durationMs, lastError } = tracker;
  const annotations = Object.entries(tracker.annotations);
  return [
    facts([
      ["Status", trackerBadge(tracker)],
      ["Why", tracker.stuck && "A run passed its deadline without reporting back. The tracker blocks nothing."],
      ["Stage", tracker.stage],
      ["Task", taskId && link(taskHref(queue, taskId, partner), `Timeline of ${taskId}`)],
      ["Partner", partner],
      ...Object.entries(tracker.labels),
      ["Runs", tracker.attempts],
      ["Last run took", durationMs !== null && formatDuration(durationMs)],
      ["Created", timeAndAge(tracker.createdAt)],
      ["Changed", timeAndAge(tracker.updatedAt)],
    ]),
    lastError && section("Last error", codeBlock(lastError)),
    annotations.length > 0 && section("Annotations", facts(annotations)),
  ];
}
