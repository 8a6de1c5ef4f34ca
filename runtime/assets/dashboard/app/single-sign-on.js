// Signs a person in through the host's OpenID Connect provider. The page leaves for the provider,
// and comes back with a code in its query, which the host exchanges for a token.

import { Client, asApiError } from "../api/client.js";
import * as paths from "../api/paths.js";
import { sentence } from "../lib/format.js";

const ATTEMPT_STORAGE_KEY = "wharfage-sign-in";
/** With this query, the page begins a sign-in as soon as it has loaded. */
const BEGIN_QUERY = "?sign-in";
const TIMEOUT_MS = 60_000;

/** @param {string} [token] */
const client = (token = "") => new Client(token, AbortSignal.timeout(TIMEOUT_MS), () => {});

/** Returns the address at which single sign-on must begin, or null if the host offers none. */
export async function findSingleSignOn() {
  try {
    return (await client().get(paths.signInMethods)).singleSignOnAt;
  } catch (error) {
    asApiError(error);
    return null;
  }
}

/**
 * Leaves for the provider. If that is not possible, this returns the reason.
 * @param {string} home This is the address to which the provider sends the browser back.
 */
export async function leaveForProvider(home) {
  // The attempt is kept in this tab's storage, which a page at another origin cannot read.
  if (new URL(home).origin !== location.origin) {
    location.assign(`${home}${BEGIN_QUERY}${location.hash}`);
    return undefined;
  }
  try {
    const { url, attempt } = await client().post(paths.beginSignIn, {});
    sessionStorage.setItem(ATTEMPT_STORAGE_KEY, JSON.stringify({ attempt, hash: location.hash }));
    location.assign(url);
    return undefined;
  } catch (error) {
    return sentence(asApiError(error).message);
  }
}

/**
 * Goes on with a sign-in that the page's query belongs to, if there is one. It takes the query out
 * of the address, and puts back the screen that the person had asked for.
 * @param {string | null} home
 * @returns {Promise<{token?: string, problem?: string}>}
 */
export async function resumeSignIn(home) {
  if (home && location.search === BEGIN_QUERY) {
    history.replaceState(null, "", `${location.pathname}${location.hash}`);
    return { problem: await leaveForProvider(home) };
  }
  const { code, state = "", error, error_description } = Object.fromEntries(new URLSearchParams(location.search));
  if (!code && !error) return {};
  const begun = JSON.parse(sessionStorage.getItem(ATTEMPT_STORAGE_KEY) ?? "null");
  sessionStorage.removeItem(ATTEMPT_STORAGE_KEY);
  history.replaceState(null, "", `${location.pathname}${begun?.hash ?? ""}`);

  if (!begun) return { problem: "This sign-in did not begin in this tab. Sign in again." };
  if (!code) return { problem: sentence(`the provider refused the sign-in: ${error_description ?? error}`) };
  try {
    return { token: (await client().post(paths.finishSignIn, { attempt: begun.attempt, code, state })).secret };
  } catch (failure) {
    return { problem: sentence(asApiError(failure).message) };
  }
}

/**
 * Has the host end the token of a sign-in. If the host cannot, the token still ends at its expiry.
 * @param {string} token
 */
export function revokeSignIn(token) {
  client(token).post(paths.signOut, {}).catch(asApiError);
}
