// The errors that fail a task.

import { millis } from "./values.js";

// Plugins can import these two conversions from this module, so it must keep exporting them.
export { bytes, millis } from "./values.js";

/**
 * The kind of a `HostError`. The enum `error-kind` in plugin.wit explains each kind.
 * @typedef {"denied" | "not-found" | "invalid" | "conflict" | "unavailable" | "timed-out"
 *   | "over-limit" | "other"} Kind
 */

/**
 * The category for each kind of host error. A kind that is not listed is `processing`.
 * @type {Partial<Record<Kind, string>>}
 */
const CATEGORY_BY_KIND = {
  invalid: "validation",
  "not-found": "transient",
  unavailable: "transient",
  "timed-out": "transient",
  other: "infrastructure",
};

/**
 * The error that a handler throws to fail its task. The category decides whether the host retries
 * the task or makes it a dead letter.
 *
 * Any other error fails the task as `processing`, with these exceptions. A schema's error is
 * `validation`. A request's error, from `fetch`, axios or ky, has the category that suits its cause.
 *
 * @example
 * throw new Failure("the quantity is negative", "validation", { code: "negative_quantity" });
 */
export class Failure extends Error {
  /**
   * @param {string} reason This tells an operator what went wrong.
   * @param {string} [category] Use `transient`, `validation`, `processing`, `infrastructure`,
   *   `partner_api`, or a category that the configuration defines. If you leave it out, the host
   *   chooses a category by matching the reason against its patterns.
   * @param {object} [options]
   * @param {string} [options.code] Failures are grouped by this short, stable name.
   * @param {number} [options.retryAfterMs] If the task is retried, it waits at least this long.
   * @param {Record<string, unknown>} [options.details] These are facts for classifiers and
   *   operators, such as an HTTP status. Each value is converted to text.
   */
  constructor(reason, category, { code, retryAfterMs, details = {} } = {}) {
    super(reason);
    if (typeof (category ?? "") !== "string") throw new TypeError("a Failure's second argument is its category");
    // This call only validates the duration, so that a bad one throws where the plugin gave it.
    millis(retryAfterMs);
    this.reason = String(reason);
    this.category = category ?? undefined;
    this.code = code === undefined || code === null ? undefined : String(code);
    this.retryAfterMs = retryAfterMs;
    this.details = Object.fromEntries(Object.entries(details).map(([name, value]) => [name, String(value)]));
  }
}

/**
 * The error that the SDK throws when a call to the host fails. If the plugin does not catch it, the
 * task fails in a category that depends on `kind`:
 *
 * - `invalid` is `validation`.
 * - `not-found`, `unavailable` and `timed-out` are `transient`.
 * - `other` is `infrastructure`.
 * - `denied`, `conflict` and `over-limit` are `processing`.
 *
 * SQL errors differ, as `execute` in sql.js describes.
 */
export class HostError extends Failure {
  /** @param {{kind: Kind, code?: string, message: string}} error */
  constructor({ kind, code, message }) {
    super(message, CATEGORY_BY_KIND[kind] ?? "processing", { code: code ?? kind.replace("-", "_") });
    this.kind = kind;
  }
}

/**
 * Makes a call to the host, and throws a `HostError` if the host returns an error. The SDK's own
 * modules use this function, and a plugin does not need it.
 * @template T
 * @param {() => T} hostCall
 * @returns {T}
 */
export function call(hostCall) {
  try {
    return hostCall();
  } catch (error) {
    // The bindings put the host's error in the `payload` of the error that they throw.
    const { payload } = Object(error);
    throw payload ? new HostError(payload) : error;
  }
}
