// Judging what `fetch` brings back. It reaches what `allow.http` grants, and follows no redirect.

import { Failure } from "./failure.js";

/**
 * What Retry-After asks for, in milliseconds.
 * @param {Response} response
 */
export function retryAfter({ headers }) {
  const asked = headers.get("retry-after")?.trim() ?? "";
  if (/^\d+$/.test(asked)) return Number(asked) * 1000;
  const wait = Date.parse(asked) - (Date.parse(headers.get("date") ?? "") || Date.now());
  return Number.isNaN(wait) ? undefined : Math.max(wait, 0);
}

/**
 * Passes a 2xx response on. 408, 425 and 429 are `transient`; 401, 403, 3xx and 5xx are `partner_api`; another 4xx
 * is `validation`. The code is http_STATUS, and Retry-After is honoured.
 * @param {Response | Promise<Response>} fetched
 */
export async function ok(fetched) {
  const response = await fetched;
  const { status } = response;
  if (response.ok) return response;
  const isRefusal = status >= 400 && status < 500 && status !== 401 && status !== 403;
  const category = [408, 425, 429].includes(status) ? "transient" : isRefusal ? "validation" : "partner_api";
  const said = (await response.text()).slice(0, 300).replace(/\s+/g, " ").trim();
  const more = { code: `http_${status}`, retryAfterMs: retryAfter(response), details: { status } };
  throw new Failure(`HTTP ${status}${said && `: ${said}`}`, category, more);
}
