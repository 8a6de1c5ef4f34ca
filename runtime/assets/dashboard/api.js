// The host's API, and the shapes of its replies.

/**
 * @typedef {"healthy" | "degraded" | "unhealthy"} Status
 * @typedef {{status: Status, message: string}} Component
 * @typedef {Component & {workQueue: string, queueName: string, messageCount: number | null, threshold: number,
 *   critical: number, retentionDays: number | null, consumerEnabled: boolean}} QueueHealth
 * @typedef {{queue: string, argument: string, wanted: string | null, actual: string | null, risk: string, remedy: string}} Drift
 * @typedef {{overall: Status, components: {dlq: Component & {queues: QueueHealth[]},
 *   broker: Component & {drift: Drift[]}, plugins: Component, store: Component, archive: Component, mail: Component}}} Health
 * @typedef {{name: string, tracked: boolean, consumed: boolean, routes: string[]}} Queue
 * @typedef {{caller: {name: string, role: string, partner: string | null}, queues: Queue[]}} Session
 * @typedef {{at: number, ready: number, waiting: number, deadLetters: number, succeeded: number, failed: number}} Sample
 * @typedef {{messageCount: number, consumerCount: number}} Counts
 * @typedef {{dlq: Counts, work: Counts | null, waiting: {delayMs: number, messageCount: number}[], toArchive: number | null,
 *   categories: Record<string, number>, trackers: Record<string, number>, history: Sample[], warning: string | null}} Stats
 * @typedef {{id: string, position: number | null, taskInfo: unknown, bodyText: string | null, bodyBase64: string | null,
 *   bodySize: number, bodyTruncated: boolean, errorMessage: string, retryCount: number, enqueuedAt: string | null,
 *   category: string, severity: string, code: string | null, taskType: string | null, partner: string | null,
 *   route: string | null, plugin: string | null, headers: Record<string, unknown>, properties: Record<string, unknown>}} Letter
 * @typedef {{taskType: string, partner: string | null, key: string[], status: string, stuck: boolean, attempts: number,
 *   updatedAt: string, lastError: string | null}} Tracker
 * @typedef {{at: string, actor: string, action: string, queue: string | null, count: number, detail: string}} Change
 * @typedef {{message: string, retriedCount: number, archivedCount: number, keptCount: number,
 *   actions: Record<string, {retry: number, archive: number, keep: number}>}} Processed
 */

const TOKEN = "wharfage-token";
const READ_PATIENCE_MS = 60_000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the host did not answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Keeps the digits of numbers that JavaScript would round, where the browser can.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function exactNumbers(_key, value, context) {
  const raw = /** @type {{rawJSON?: (source: string) => unknown}} */ (JSON).rawJSON;
  return raw && typeof value === "number" && context?.source && context.source !== String(value)
    ? raw(context.source)
    : value;
}

/**
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<unknown>}
 */
async function call(path, request) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`, "content-type": "application/json" };
  let response, reply;
  try {
    response = await fetch(`api/${path}`, { ...request, headers });
    reply = JSON.parse(await response.text(), path.includes("/messages/") ? exactNumbers : undefined);
  } catch {
    throw new ApiError(
      response?.status ?? 0,
      response ? `the answer (${response.status}) was not from Wharfage` : "the host does not answer",
    );
  }
  if (!response.ok) throw new ApiError(response.status, reply.message);
  return reply;
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
const get = (path, query = {}) =>
  call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(READ_PATIENCE_MS) });

/** @param {string} queue */
const dlq = (queue) => `dlq/${encodeURIComponent(queue)}`;

/** @param {string[]} parts */
const pathOf = (parts) => parts.map(encodeURIComponent).join("/");

/**
 * @param {string[]} parts Of the path.
 * @param {Record<string, string>} [query]
 */
export const read = (parts, query) => get(pathOf(parts), query);

/**
 * @param {string[]} parts
 * @param {object} body A file is sent as it is.
 */
export const post = (parts, body) =>
  /** @type {Promise<{message: string}>} */ (
    call(pathOf(parts), { method: "POST", body: body instanceof File ? body : JSON.stringify(body) })
  );

export const session = () => /** @type {Promise<Session>} */ (get("queues"));

export const health = () => /** @type {Promise<Health>} */ (get("health"));

/** @param {string} queue */
export const stats = (queue) => /** @type {Promise<Stats>} */ (get(`${dlq(queue)}/stats`, { history: "true" }));

/**
 * @param {string} queue
 * @param {Record<string, string>} query
 */
export const letters = (queue, query) =>
  /** @type {Promise<{messages: Letter[], total: number}>} */ (get(`${dlq(queue)}/messages`, query));

/**
 * @param {string} queue
 * @param {string} id
 */
export const letter = (queue, id) =>
  /** @type {Promise<Letter>} */ (get(`${dlq(queue)}/messages/${encodeURIComponent(id)}`));

/** @param {Record<string, string>} query */
export const trackers = (query) =>
  /** @type {Promise<{trackers: Tracker[], total: number}>} */ (get("trackers", query));

/** @param {Record<string, string>} query */
export const audit = (query) => /** @type {Promise<{entries: Change[]}>} */ (get("audit", query));

/**
 * Only `process` answers with more than a message.
 * @param {string} queue
 * @param {"retry" | "archive" | "retryAll" | "process" | "purge"} action
 * @param {object} body
 */
export const act = (queue, action, body) =>
  /** @type {Promise<Processed>} */ (
    call(`${dlq(queue)}/${action}`, { method: action === "purge" ? "DELETE" : "POST", body: JSON.stringify(body) })
  );
