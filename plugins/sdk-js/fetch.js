// The `fetch` that a plugin gets. The engine's own does not follow redirects, so this one does, by
// the rules of the Fetch standard.

import { Failure } from "./failure.js";

const MAX_REDIRECTS = 20;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
/** A header is taken to hold a credential if its name has one of these in it. */
const CREDENTIAL_WORDS = /auth|cookie|credential|csrf|key|password|secret|session|signature|token/;

export const transport = {
  /** This sends one request. A unit test's fake host replaces it. */
  send: globalThis.fetch.bind(globalThis),
  /** This many calls to `fetch` have no response yet. */
  pending: 0,
};

/**
 * @param {RequestInfo | URL} input
 * @param {RequestInit} [init]
 * @returns {Promise<Response>}
 */
export async function fetch(input, init) {
  transport.pending += 1;
  try {
    return await sendAndFollow(input, init);
  } finally {
    transport.pending -= 1;
  }
}

/**
 * @param {RequestInfo | URL} input
 * @param {RequestInit} [init]
 */
async function sendAndFollow(input, init) {
  const request = new Request(input, init);
  const { signal, redirect } = request;
  const headers = new Headers(request.headers);
  let { method } = request;
  let url = new URL(request.url);
  // The body is read whole, because a redirect may ask for it again.
  let body = request.body ? await request.arrayBuffer() : undefined;

  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects += 1) {
    const response = await transport.send(url.href, { method, headers, body, signal });
    const { status } = response;
    const isRedirect = REDIRECT_STATUSES.includes(status) && redirect !== "manual";
    if (isRedirect && redirect === "error") throw badRedirect('there was a redirect, and `redirect` is "error"');
    const location = response.headers.get("location");
    if (!isRedirect || location === null) {
      return Object.defineProperties(response, { url: { value: url.href }, redirected: { value: redirects > 0 } });
    }

    const target = resolve(location, url);
    if ((status === 303 && method !== "HEAD") || (status < 303 && method === "POST")) {
      method = "GET";
      body = undefined;
      removeHeaders(headers, (name) => name.startsWith("content-"));
    }
    if (target.origin !== url.origin) {
      removeHeaders(headers, (name) => CREDENTIAL_WORDS.test(name) && !name.includes("idempotency"));
    }
    url = target;
  }
  throw badRedirect(`there were more than ${MAX_REDIRECTS} redirects`);
}

/**
 * @param {string} location
 * @param {URL} base
 */
function resolve(location, base) {
  try {
    return new URL(location, base);
  } catch {
    throw badRedirect("a redirect's Location is not a URL");
  }
}

/**
 * @param {Headers} headers
 * @param {(name: string) => boolean} isUnwanted
 */
function removeHeaders(headers, isUnwanted) {
  for (const name of [...headers.keys()].filter(isUnwanted)) headers.delete(name);
}

/**
 * Returns the `TypeError` that the standard asks for. Its cause decides how the task fails.
 * @param {string} reason
 */
function badRedirect(reason) {
  return new TypeError(reason, { cause: new Failure(reason, "partner_api", { code: "bad_redirect" }) });
}
