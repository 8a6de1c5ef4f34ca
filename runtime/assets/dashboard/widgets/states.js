// The words and tones for the states of tasks, trackers and log lines.

import { capitalize } from "../lib/format.js";
import { badge, tag } from "./basics.js";

/** @import { Tracker } from "../api/types/tasks.js" */
/** @import { Tone } from "./basics.js" */

/** @type {Record<string, Tone>} */
export const STATE_TONES = {
  scheduled: "neutral",
  retrying: "warning",
  held: "notice",
  succeeded: "good",
  dead: "critical",
  archived: "neutral",
};

/** @type {Record<string, string>} */
export const WAIT_REASONS = {
  "not-due": "Not due yet",
  retry: "Waiting to retry",
  deferred: "Deferred by its handler",
  paused: "Paused",
  "breaker-open": "Breaker open",
  "unusable-file": "Its file cannot be used",
  "rate-limited": "Rate limit",
  congested: "Slow lane",
  "key-blocked": "Key blocked",
  "copy-running": "A copy is running",
  "no-slot": "No free slot",
  "no-memory": "No free memory",
  "no-connection": "No free connection",
  "store-unavailable": "Store down",
  "host-resources": "Host out of resources",
};

/** @type {Record<string, Tone>} */
const TRACKER_TONES = { processed: "good", failed: "critical", archived: "neutral" };

/** @type {Record<string, Tone>} */
const LEVEL_TONES = { error: "critical", warn: "warning" };

/** @param {string} state */
export const isWaiting = (state) => ["scheduled", "retrying", "held"].includes(state);

/** @param {string} state */
export const stateBadge = (state) => badge(STATE_TONES[state] ?? "neutral", capitalize(state));

/** @param {string} reason */
export const waitReasonName = (reason) => WAIT_REASONS[reason] ?? reason;

/** @param {Tracker} tracker A status that has no tone of its own is the stage of a running task. */
export function trackerBadge({ status, stuck }) {
  return stuck ? badge("warning", "Stuck") : badge(TRACKER_TONES[status] ?? "notice", capitalize(status));
}

/** @param {string} level */
export function levelBadge(level) {
  const name = level.toLowerCase();
  const tone = LEVEL_TONES[name];
  return tone ? badge(tone, name) : tag(name);
}
