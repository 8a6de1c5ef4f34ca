// Failing a task.

/** @typedef {"denied" | "not-found" | "invalid" | "conflict" | "unavailable" | "timed-out" | "over-limit" | "other"} Kind */

/** @type {Partial<Record<Kind, string>>} */
const CATEGORIES = {
  invalid: "validation",
  "not-found": "transient",
  unavailable: "transient",
  "timed-out": "transient",
  other: "infrastructure",
};

/** Throw it to fail the task. Any other error is `processing`, unless it comes from `fetch`. */
export class Failure extends Error {
  /**
   * @param {string} reason
   * @param {string} [category] transient, validation, processing, infrastructure, partner_api, or one that the
   *   configuration defines. Without one, the host goes by the reason's words.
   * @param {{code?: string, retryAfterMs?: number, details?: Record<string, unknown>}} [more]
   */
  constructor(reason, category, { code, retryAfterMs, details = {} } = {}) {
    super(reason);
    if (typeof (category ?? "") !== "string") throw new TypeError("a Failure's second argument is its category");
    millis(retryAfterMs);
    this.reason = String(reason);
    this.category = category ?? undefined;
    this.code = code === undefined || code === null ? undefined : String(code);
    this.retryAfterMs = retryAfterMs;
    this.details = Object.fromEntries(Object.entries(details).map(([name, value]) => [name, String(value)]));
  }
}

/** A call into the host failed. Unless it is caught, it fails the task in a category that fits its `kind`. */
export class HostError extends Failure {
  /** @param {{kind: Kind, code?: string, message: string}} error */
  constructor({ kind, code, message }) {
    super(message, CATEGORIES[kind] ?? "processing", { code: code ?? kind.replace("-", "_") });
    this.kind = kind;
  }
}

/**
 * Calls the host, and throws its error as a HostError.
 * @template T
 * @param {() => T} work
 */
export function call(work) {
  try {
    return work();
  } catch (error) {
    const { payload } = Object(error);
    throw payload ? new HostError(payload) : error;
  }
}

/** @param {number | undefined | null} ms */
export function millis(ms) {
  if (ms === undefined || ms === null) return undefined;
  if (Number.isNaN(Number(ms))) throw new TypeError(`expected milliseconds, not ${ms}`);
  return BigInt(Math.round(Math.min(Math.max(Number(ms), 0), 2 ** 53)));
}

/** @param {unknown} value */
export function bytes(value) {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  throw new TypeError(`expected a string or bytes, not ${typeof value}; JSON.stringify it`);
}
