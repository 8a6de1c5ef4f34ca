// One task: where it stands, everything that has happened to it, and what its runs logged.

import * as paths from "../api/paths.js";
import { runTaskNow } from "../dialogs/tasks.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, formatDuration, formatNumber, formatTime, sentence } from "../lib/format.js";
import { adminButton, facts, link, linkButton, section, timeDue, timeOfDay } from "../widgets/basics.js";
import { toneIcon } from "../widgets/icons.js";
import { fileHref, letterHref, trackerHref, versionLink } from "../widgets/links.js";
import { gapsWarning, loaded } from "../widgets/loaded.js";
import { isWaiting, levelBadge, stateBadge, waitReasonName } from "../widgets/states.js";
import { recordingSection } from "./recording.js";

/** @import { LogLine } from "../api/types/host.js" */
/** @import { TaskEvent, Timeline } from "../api/types/tasks.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Tone } from "../widgets/basics.js" */
/** @import { Detail } from "./drawer.js" */

const INTERVAL_MS = 2000;

/** @type {Record<string, [Tone, string]>} */
const EVENTS = {
  scheduled: ["neutral", "Scheduled"],
  held: ["notice", "Held"],
  failed: ["warning", "Failed"],
  "canary-failed": ["warning", "The canary failed"],
  succeeded: ["good", "Succeeded"],
  skipped: ["good", "Skipped"],
  duplicate: ["good", "Dropped as a duplicate"],
  forwarded: ["good", "Forwarded"],
  dead: ["critical", "Became a dead letter"],
  archived: ["neutral", "Archived"],
  purged: ["neutral", "Purged"],
  retried: ["notice", "Retried"],
  redriven: ["notice", "Redriven"],
  edited: ["notice", "Edited and retried"],
  hurried: ["notice", "Run early"],
  released: ["notice", "Released"],
};

/**
 * @param {QueuePage} page
 * @returns {Detail}
 */
export function taskDetail(page) {
  const { address, queue } = page;
  const read = page.read(paths.task(queue.name, address.task, address.taskPartner), { intervalMs: INTERVAL_MS });
  return {
    kind: "Task",
    title: [read.data?.taskType, address.task].filter(Boolean).join(" "),
    actions: read.data && taskButtons(page, read.data),
    body: loaded(read, (task) => [
      gapsWarning(task.gaps),
      standing(page, task),
      section(
        "Timeline",
        h(
          "ol.timeline",
          task.events.map((event) => eventItem(page, task, event)),
        ),
      ),
      task.logs.length > 0 && section("Log of its failed runs", h("ol.log", task.logs.map(logItem))),
      task.state === "dead" && task.letterId && recordingSection(page, task.letterId),
    ]),
  };
}

/**
 * @param {QueuePage} page
 * @param {Timeline} task
 */
function taskButtons(page, task) {
  const queue = page.queue.name;
  const { id, partner, state, letterId, trackerId, archiveFile } = task;
  return [
    isWaiting(state) && adminButton(page, "Run now…", () => runTaskNow(page, task), { kind: "primary" }),
    state === "dead" && letterId && linkButton(letterHref(queue, letterId), "Dead letter"),
    archiveFile && !page.isPartner && linkButton(fileHref(archiveFile), "Archive file"),
    trackerId && linkButton(trackerHref(queue, trackerId), "Tracker"),
    linkButton(href({ queue, tab: "logs", id, partner }), "Logs"),
  ];
}

/**
 * @param {QueuePage} page
 * @param {Timeline} task
 */
function standing(page, task) {
  const { state, reason, waitReason, nextRunAt, partner } = task;
  const holdsHref = href({ queue: page.queue.name, tab: "holds", partner });
  return facts([
    ["State", stateBadge(state)],
    ["Why", reason && h("div.clamp", sentence(reason))],
    ["Waits for", waitReason && link(holdsHref, waitReasonName(waitReason))],
    ["Next run", nextRunAt && [`${formatTime(nextRunAt)}, `, timeDue(nextRunAt)]],
    ["Attempts", task.attempts],
    ["Partner", partner],
    ...Object.entries(task.labels),
    ["Route", task.route],
    ["Plugin", versionLink(page, task.plugin, task.pluginDigest)],
  ]);
}

/**
 * @param {QueuePage} page
 * @param {Timeline} task
 * @param {TaskEvent} event
 */
function eventItem(page, task, event) {
  const { kind, at, attempt, by, reason, times, durationMs, nextRunAt, pluginDigest } = event;
  const [tone, name] = EVENTS[kind] ?? ["neutral", capitalize(kind)];
  const details = [
    attempt ? `attempt ${attempt}` : null,
    durationMs !== null && `took ${formatDuration(durationMs)}`,
    [event.category, event.code].filter(Boolean).join(", "),
    times > 1 && `${formatNumber(times)} times, last at ${formatTime(event.lastAt)}`,
    nextRunAt && `to run at ${formatTime(nextRunAt)}`,
    pluginDigest && versionLink(page, task.plugin, pluginDigest),
    kind === "redriven" && link(href({ queue: page.queue.name, tab: "redrives" }), "See the redrives"),
  ];
  return h(
    "li",
    { key: `${at} ${kind}` },
    toneIcon(tone),
    h(
      "div",
      h("p.event-name", h("span", h("strong", name), by && ` by ${by}`), timeOfDay(at)),
      // The reason for a redrive is only the job's id.
      reason && kind !== "redriven" && h("p.event-reason", reason),
      h(
        "p.meta",
        details.map((detail) => detail && h("span", detail)),
      ),
    ),
  );
}

/** @param {LogLine} line */
const logItem = ({ at, level, text }) => h("li", timeOfDay(at), levelBadge(level), h("samp", text));
