// Between a plugin's functions and the contract's exports.

import * as context from "./context.js";
import { Failure, millis } from "./failure.js";
import { Task } from "./task.js";

/**
 * @typedef {import("wharfage:plugin/types@1.0.0").Task} HostTask
 * @typedef {import("wharfage:plugin/types@1.0.0").Failure} HostFailure
 * @typedef {{tag: "skipped", val: string} | {tag: "deferred", val: bigint}} Outcome
 * @typedef {{category: string, code?: string, severity?: "low" | "medium" | "high" | "critical",
 *   action?: "retry" | "dead-letter" | "archive", retryAfterMs?: number}} Verdict
 */

/**
 * Return it if there was nothing to do. It counts as success.
 * @param {string} reason
 * @returns {Outcome}
 */
export const skipped = (reason) => ({ tag: "skipped", val: String(reason) });

/**
 * Return it to run again later, with no attempt spent and no effect kept.
 * @param {number} ms
 * @returns {Outcome}
 */
export const deferred = (ms) => ({ tag: "deferred", val: millis(ms) ?? 0n });

const plainFetch = globalThis.fetch;
let unanswered = 0;

/** What a handler does after it has returned is lost, as in `forEach(async …)`. */
function countRequests() {
  unanswered = 0;
  globalThis.fetch = (...request) => {
    unanswered += 1;
    return plainFetch(...request).finally(() => (unanswered -= 1));
  };
}

/**
 * Export the result as `handler`.
 * @param {(task: Task) => void | Outcome | Promise<void | Outcome>} handle
 */
export function defineHandler(handle) {
  return {
    /** @param {HostTask} task */
    async handle(task) {
      try {
        countRequests();
        const answer = await handle(new Task(task));
        if (unanswered > 0) throw new Error("the handler returned before a fetch was answered; await each one");
        if (answer === undefined || answer === null) return { tag: "done" };
        if (answer.tag === "skipped" || answer.tag === "deferred") return answer;
        const stray = /** @type {unknown} */ (answer);
        throw stray instanceof Error ? stray : new TypeError("a handler returns nothing, skipped() or deferred()");
      } catch (error) {
        throw failureOf(error);
      }
    },
  };
}

/**
 * Export the result as `classifier`. No verdict leaves the decision to the host.
 * @param {(task: Task, failure: Failure) => Verdict | void} classify
 */
export function defineClassifier(classify) {
  return {
    /**
     * @param {HostTask} task
     * @param {HostFailure} failure
     */
    classify(task, { reason, category, code, retryAfterMs, details }) {
      const wait = retryAfterMs === undefined ? undefined : Number(retryAfterMs);
      const failure = new Failure(reason, category, { code, retryAfterMs: wait, details: Object.fromEntries(details) });
      try {
        const verdict = classify(new Task(task), failure);
        return verdict ? { ...verdict, retryAfterMs: millis(verdict.retryAfterMs) } : undefined;
      } catch (error) {
        context.error(failureOf(error).reason);
        throw error;
      }
    },
  };
}

/**
 * @param {unknown} error
 * @returns {HostFailure}
 */
function failureOf(error) {
  if (error instanceof Failure) {
    const { reason, category, code, retryAfterMs, details } = error;
    return { reason, category, code, retryAfterMs: millis(retryAfterMs), details: Object.entries(details) };
  }
  const { name, message, stack = "" } = Object(error);
  // `fetch` gives no cause. The host knows it, and adds it and the category.
  if (String(message).startsWith("NetworkError")) return { reason: "fetch failed", code: "fetch", details: [] };
  const functions = String(stack)
    .split("\n")
    .map((frame) => frame.split("@")[0])
    .filter(Boolean);
  return { reason: [String(error), ...functions].join("\n  at "), category: "processing", code: name, details: [] };
}
