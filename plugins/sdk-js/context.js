// The log and settings. These need no grant. `console` also goes to the log, and `Date` tells the time.

import * as host from "wharfage:plugin/context@1.0.0";

import { Failure } from "./failure.js";

/** @param {unknown} message */
export const debug = (message) => host.log("debug", String(message));
/** @param {unknown} message */
export const info = (message) => host.log("info", String(message));
/** @param {unknown} message */
export const warn = (message) => host.log("warn", String(message));
/** @param {unknown} message */
export const error = (message) => host.log("error", String(message));

/**
 * A value from the plugin's `settings` or `secrets`. What is not a string comes as JSON.
 * @param {string} name
 * @returns {string | undefined}
 */
export const setting = (name) => host.setting(name);

/**
 * A setting that must be there, and not empty.
 * @param {string} name
 */
export function required(name) {
  const value = setting(name);
  if (!value) throw new Failure(`the setting ${name} is not set`, "processing", { code: "bad_setting" });
  return value;
}

/**
 * Names the step that a tracked task has reached.
 * @param {string} name
 */
export const stage = (name) => host.stage(name);

/**
 * Keeps a fact on a tracked task's row.
 * @param {string} name
 * @param {unknown} value
 */
export const annotate = (name, value) => host.annotate(name, String(value));
