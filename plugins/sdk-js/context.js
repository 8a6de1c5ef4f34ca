// Writes to the host's log, reads the plugin's settings, and updates a task's tracker.
//
// These functions need no grant. `console` also writes to the host's log, and `Date` gives the
// current time.

import { Failure } from "./failure.js";
import * as host from "./host.js";

/**
 * Writes a line to the host's log at the debug level.
 * @param {unknown} message
 */
export const debug = (message) => host.log("debug", String(message));

/**
 * Writes a line to the host's log at the info level.
 * @param {unknown} message
 */
export const info = (message) => host.log("info", String(message));

/**
 * Writes a line to the host's log at the warn level.
 * @param {unknown} message
 */
export const warn = (message) => host.log("warn", String(message));

/**
 * Writes a line to the host's log at the error level. This does not fail the task.
 * @param {unknown} message
 */
export const error = (message) => host.log("error", String(message));

/**
 * Returns a value from the plugin's `settings` or `secrets`, or undefined if it is not set.
 * A value that is not a string in the configuration is returned as JSON text.
 * @param {string} name
 * @returns {string | undefined}
 */
export const setting = (name) => host.setting(name);

/**
 * Returns a setting that the plugin cannot work without.
 * @param {string} name
 * @returns {string}
 * @throws {Failure} The category is `processing` if the setting is missing or empty.
 */
export function required(name) {
  const value = setting(name);
  if (!value) throw new Failure(`the setting ${name} is not set`, "processing", { code: "bad_setting" });
  return value;
}

/**
 * Records the step that the task has reached, such as "downloaded", in its tracker.
 * A task has a tracker if its route sets `track`.
 * @param {string} name
 */
export const stage = (name) => host.stage(name);

/**
 * Records a named value, such as the id of a job, in the task's tracker.
 * A task has a tracker if its route sets `track`.
 * @param {string} name
 * @param {unknown} value The value is stored as text.
 */
export const annotate = (name, value) => host.annotate(name, String(value));
