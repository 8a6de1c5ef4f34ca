// Turns anything that a plugin has thrown into a `Failure`.

import { frames } from "./backtrace.js";
import { Failure } from "./failure.js";
import { failureFor } from "./http.js";

const MAX_CAUSE_DEPTH = 5;
const MAX_ISSUES = 5;

/**
 * One thing that a schema has found wrong, in the form that zod, valibot and ArkType share.
 * @typedef {{message: string, path?: readonly (PropertyKey | {key: PropertyKey})[]}} Issue
 */

/**
 * @param {unknown} thrown
 * @returns {Failure}
 */
export function toFailure(thrown) {
  if (thrown instanceof Failure) return thrown;
  const error = Object(thrown);
  const code = typeof error.name === "string" ? error.name : undefined;
  if (Array.isArray(error.issues) && error.issues.length > 0 && error.issues.every(isIssue)) {
    return new Failure(withBacktrace(`${code}: ${describeIssues(error.issues)}`, error), "validation", { code });
  }
  if (typeof error.response?.status === "number" && error.response.status >= 300)
    return responseFailure(error.response);

  for (let cause = error, depth = 0; cause && depth < MAX_CAUSE_DEPTH; cause = cause.cause, depth += 1) {
    if (cause instanceof Failure && cause.code === "bad_redirect") return cause;
    // The engine's `fetch` does not say why a request failed. The host knows the cause, and adds
    // both the cause and the category to this failure.
    if (String(cause.message).startsWith("NetworkError"))
      return new Failure("fetch failed", undefined, { code: "fetch" });
  }
  if (code === "TimeoutError" || (error.isAxiosError && ["ETIMEDOUT", "ECONNABORTED"].includes(error.code))) {
    return new Failure(`a request timed out: ${error.message}`, "transient", { code: "timed_out" });
  }
  return new Failure(withBacktrace(String(thrown), error), "processing", { code });
}

/**
 * Returns whether a value has the form of a schema's issue. Other errors can have `issues` too.
 * @param {unknown} value
 */
function isIssue(value) {
  const { message, path = [] } = Object(value);
  return typeof message === "string" && Array.isArray(path);
}

/**
 * Describes a schema's issues on one line, each with the path of its field.
 * @param {readonly Issue[]} issues
 */
export function describeIssues(issues) {
  const described = issues.slice(0, MAX_ISSUES).map(({ message, path = [] }) => {
    const field = path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
    return field ? `field \`${field}\`: ${message}` : message;
  });
  if (issues.length > MAX_ISSUES) described.push(`and ${issues.length - MAX_ISSUES} more`);
  return described.join("; ");
}

/**
 * Gives the response in an error of axios or ky the category that `http.ok` would have given it.
 * @param {{status: number, headers?: HeadersInit, data?: unknown}} response
 */
function responseFailure({ status, headers, data = "" }) {
  const text = data instanceof ArrayBuffer ? new TextDecoder().decode(data) : data;
  const body = typeof text === "string" ? text : JSON.stringify(text);
  return failureFor({ status, headers: new Headers(headers) }, body);
}

/**
 * @param {string} headline
 * @param {{stack?: unknown}} error
 */
function withBacktrace(headline, error) {
  return [headline, ...frames(String(error.stack ?? ""))].join("\n  at ");
}
