// Helps a plugin to check the responses that it gets from `fetch`.
//
// `fetch` can reach only the addresses that the plugin's `allow.http` setting grants. That
// also holds for each redirect that it follows.

import { Failure } from "./failure.js";

/** A failure's reason quotes at most this many characters of the response's body. */
const MAX_EXCERPT_LENGTH = 300;

/**
 * Returns the wait that a response's Retry-After header asks for, in milliseconds. The header can
 * hold seconds or a date. The result is undefined if the header is missing or cannot be read.
 * @param {{headers: Headers}} response
 * @returns {number | undefined}
 */
export function retryAfter({ headers }) {
  const header = headers.get("retry-after")?.trim() ?? "";
  if (/^\d+$/.test(header)) return Number(header) * 1000;

  // A date is compared with the server's own clock, if the response gives that.
  const now = Date.parse(headers.get("date") ?? "") || Date.now();
  const waitMs = Date.parse(header) - now;
  return Number.isNaN(waitMs) ? undefined : Math.max(waitMs, 0);
}

/**
 * Returns the response if its status is 2xx, and throws a `Failure` otherwise.
 *
 * - 408, 425 and 429 are `transient`.
 * - 3xx, 401, 403 and 5xx are `partner_api`.
 * - Any other 4xx is `validation`.
 *
 * The failure's code names the status, as in `http_503`. A retry waits at least as long as the
 * Retry-After header asks.
 *
 * @example
 * const response = await http.ok(fetch(url));
 *
 * @param {Response | Promise<Response>} fetched
 * @returns {Promise<Response>}
 */
export async function ok(fetched) {
  const response = await fetched;
  if (response.ok) return response;

  throw failureFor(response, await response.text());
}

/**
 * Returns the failure that `ok` throws for a response that has this body.
 * @param {{status: number, headers: Headers}} response
 * @param {string} body
 */
export function failureFor(response, body) {
  const { status } = response;
  const excerpt = body.slice(0, MAX_EXCERPT_LENGTH).replace(/\s+/g, " ").trim();
  const reason = excerpt ? `HTTP ${status}: ${excerpt}` : `HTTP ${status}`;
  return new Failure(reason, categoryOf(status), {
    code: `http_${status}`,
    retryAfterMs: retryAfter(response),
    details: { status },
  });
}

/** @param {number} status */
function categoryOf(status) {
  if ([408, 425, 429].includes(status)) return "transient";
  if ([401, 403].includes(status)) return "partner_api";
  if (status >= 400 && status < 500) return "validation";
  return "partner_api";
}
