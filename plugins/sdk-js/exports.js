// Adapts a plugin's own functions to the `handler` and `classifier` exports of plugin.wit.

import * as context from "./context.js";
import { toFailure } from "./errors.js";
import { Failure } from "./failure.js";
import { transport } from "./fetch.js";
import { Task } from "./task.js";
import { millis } from "./values.js";

/** @typedef {import("wharfage:plugin/types@1.1.0").Task} HostTask */
/** @typedef {import("wharfage:plugin/types@1.1.0").Failure} HostFailure */

/**
 * A result that a handler can return. Make one with `skipped` or `deferred`.
 * @typedef {{tag: "skipped", val: string} | {tag: "deferred", val: bigint}} Outcome
 */

/**
 * A classifier's decision about a failure. The category's configuration supplies the fields that
 * are left out.
 * @typedef {object} Verdict
 * @property {string} category This is a built-in category, or one that the configuration defines.
 * @property {string} [code] Failures are grouped by this short, stable name.
 * @property {"low" | "medium" | "high" | "critical"} [severity]
 * @property {"retry" | "dead-letter" | "archive"} [action] The host does this with the message.
 * @property {number} [retryAfterMs] If the task is retried, it waits at least this long.
 */

/**
 * Makes the outcome that a handler returns when there was nothing to do. It counts as a success.
 * @param {string} reason
 * @returns {Outcome}
 */
export const skipped = (reason) => ({ tag: "skipped", val: String(reason) });

/**
 * Makes the outcome that a handler returns to have the task run again later. The run does not count
 * as an attempt, and its pending SQL, key changes, messages and mail are discarded.
 * @param {number} ms The task waits for this many milliseconds.
 * @returns {Outcome}
 */
export const deferred = (ms) => ({ tag: "deferred", val: millis(ms) ?? 0n });

/**
 * Makes a handler from a function. Export the result from index.js under the name `handler`.
 *
 * The function is called once for each run of a task. It returns nothing when it has succeeded, or
 * else `skipped(reason)` or `deferred(ms)`. It throws a `Failure` to fail the task. It must await
 * all of its work, because whatever is pending when it returns is lost.
 *
 * @example
 * export const handler = defineHandler(async (task) => {
 *   context.info(`received order ${task.field("id", "string")}`);
 * });
 *
 * @param {(task: Task) => void | Outcome | Promise<void | Outcome>} handle
 */
export function defineHandler(handle) {
  return {
    /**
     * @param {HostTask} task
     * @returns {Promise<Outcome | {tag: "done"}>}
     */
    async handle(task) {
      try {
        const pendingBefore = transport.pending;
        const returned = await handle(new Task(task));
        // Work that is still pending is lost, as happens with `forEach(async …)`, so the run must fail.
        if (transport.pending > pendingBefore) {
          throw new Error("the handler returned before a fetch was answered; await each one");
        }
        if (returned === undefined || returned === null) return { tag: "done" };
        if (returned.tag === "skipped" || returned.tag === "deferred") return returned;

        // An error that was returned by mistake is treated as if it had been thrown.
        const unexpected = /** @type {unknown} */ (returned);
        if (unexpected instanceof Error) throw unexpected;
        throw new TypeError("a handler returns nothing, skipped() or deferred()");
      } catch (error) {
        throw toHostFailure(error);
      }
    },
  };
}

/**
 * Makes a classifier from a function. Export the result from index.js under the name `classifier`.
 *
 * The function is called for each failure of the route's handler. It returns a verdict, or nothing
 * to leave the decision to the host. It cannot be async, and it can call only `context`.
 *
 * @example
 * export const classifier = defineClassifier((task, failure) => {
 *   if (failure.details.status === "410") return { category: "validation", action: "archive" };
 * });
 *
 * @param {(task: Task, failure: Failure) => Verdict | void} classify
 */
export function defineClassifier(classify) {
  return {
    /**
     * @param {HostTask} task
     * @param {HostFailure} hostFailure
     */
    classify(task, hostFailure) {
      const failure = fromHostFailure(hostFailure);
      try {
        const verdict = classify(new Task(task), failure);
        if (!verdict) return undefined;
        return { ...verdict, retryAfterMs: millis(verdict.retryAfterMs) };
      } catch (error) {
        context.error(toHostFailure(error).reason);
        throw error;
      }
    },
  };
}

/**
 * @param {HostFailure} failure
 * @returns {Failure}
 */
export function fromHostFailure({ reason, category, code, retryAfterMs, details }) {
  return new Failure(reason, category, {
    code,
    retryAfterMs: retryAfterMs === undefined ? undefined : Number(retryAfterMs),
    details: Object.fromEntries(details),
  });
}

/**
 * Converts anything that a plugin has thrown to the failure record of plugin.wit.
 * @param {unknown} error
 * @returns {HostFailure}
 */
function toHostFailure(error) {
  const { reason, category, code, retryAfterMs, details } = toFailure(error);
  return { reason, category, code, retryAfterMs: millis(retryAfterMs), details: Object.entries(details) };
}
