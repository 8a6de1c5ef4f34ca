// The client for the host's admin API. It also keeps the caller's token for this browser tab.

/** @import { AuditEntry, Health, Letter, ProcessResult, Session, Stats, Tracker } from "./types.js" */

const TOKEN_STORAGE_KEY = "wharfage-token";
const READ_TIMEOUT_MS = 60_000;

/** The error from a request that the host refused or did not answer. */
export class ApiError extends Error {
  /**
   * @param {number} status This is the HTTP status, or 0 if the host did not answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Returns whether an error means that the host does not accept the token.
 * @param {unknown} error
 */
export const isUnauthorized = (error) => error instanceof ApiError && error.status === 401;

export const hasToken = () => sessionStorage.getItem(TOKEN_STORAGE_KEY) !== null;

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN_STORAGE_KEY, token);

export const clearToken = () => sessionStorage.removeItem(TOKEN_STORAGE_KEY);

/**
 * A reviver for `JSON.parse` that keeps the digits of any number that JavaScript would round.
 * It changes nothing in a browser that lacks `JSON.rawJSON`.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepExactNumbers(_key, value, context) {
  const { rawJSON } = /** @type {{rawJSON?: (source: string) => unknown}} */ (JSON);
  const source = context?.source;
  if (!rawJSON || !source || typeof value !== "number") return value;
  return source === String(value) ? value : rawJSON(source);
}

/**
 * Sends a request, and returns the parsed reply. Every failure is thrown as an `ApiError`.
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<unknown>}
 */
async function send(path, request) {
  const headers = {
    authorization: `Bearer ${sessionStorage.getItem(TOKEN_STORAGE_KEY)}`,
    "content-type": "application/json",
  };
  // A letter's body can be shown and edited, so the numbers in it must not be rounded.
  const reviver = path.includes("/messages/") ? keepExactNumbers : undefined;
  let response;
  let reply;
  try {
    response = await fetch(`api/${path}`, { ...request, headers });
    reply = JSON.parse(await response.text(), reviver);
  } catch {
    if (!response) throw new ApiError(0, "the host does not answer");
    throw new ApiError(response.status, `the answer (${response.status}) was not from Wharfage`);
  }
  if (!response.ok) throw new ApiError(response.status, reply.message);
  return reply;
}

/** @param {string[]} segments */
const toPath = (segments) => segments.map(encodeURIComponent).join("/");

/**
 * Sends a GET request.
 * @param {string[]} segments These make up the path below /api.
 * @param {Record<string, string>} [query]
 */
export function get(segments, query = {}) {
  const path = `${toPath(segments)}?${new URLSearchParams(query)}`;
  return send(path, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
}

/**
 * Sends a POST request.
 * @param {string[]} segments These make up the path below /api.
 * @param {object} body A file is sent as it is, and anything else is sent as JSON.
 */
export function post(segments, body) {
  const request = { method: "POST", body: body instanceof File ? body : JSON.stringify(body) };
  return /** @type {Promise<{message: string}>} */ (send(toPath(segments), request));
}

export const getSession = () => /** @type {Promise<Session>} */ (get(["queues"]));

export const getHealth = () => /** @type {Promise<Health>} */ (get(["health"]));

/** @param {string} queue */
export function getStats(queue) {
  return /** @type {Promise<Stats>} */ (get(["dlq", queue, "stats"], { history: "true" }));
}

/**
 * @param {string} queue
 * @param {Record<string, string>} query
 */
export function getLetters(queue, query) {
  return /** @type {Promise<{messages: Letter[], total: number}>} */ (get(["dlq", queue, "messages"], query));
}

/**
 * @param {string} queue
 * @param {string} id
 */
export function getLetter(queue, id) {
  return /** @type {Promise<Letter>} */ (get(["dlq", queue, "messages", id]));
}

/** @param {Record<string, string>} query */
export function getTrackers(query) {
  return /** @type {Promise<{trackers: Tracker[], total: number}>} */ (get(["trackers"], query));
}

/** @param {Record<string, string>} query */
export function getAudit(query) {
  return /** @type {Promise<{entries: AuditEntry[]}>} */ (get(["audit"], query));
}

/**
 * Runs an action on a queue's dead letters. Only the reply to `process` has more than a `message`.
 * @param {string} queue
 * @param {"retry" | "archive" | "retryAll" | "process" | "purge"} action
 * @param {object} body
 */
export function runAction(queue, action, body) {
  const request = { method: action === "purge" ? "DELETE" : "POST", body: JSON.stringify(body) };
  return /** @type {Promise<ProcessResult>} */ (send(toPath(["dlq", queue, action]), request));
}
