// The dashboard's entry point. It starts and ends sessions, and draws the page whenever the
// session or the address changes.
//
// - app/ has the session, and the frame around the screens.
// - screens/ and details/ turn replies into elements. details/ fills the drawer.
// - dialogs/ has every action that changes something.
// - widgets/ has the parts that those share.
// - api/ knows the host's routes and replies, and lib/ knows nothing of the host.

import { draw, drawSignedOut } from "./app/draw.js";
import { Session } from "./app/session.js";
import { listenForShortcuts } from "./app/shortcuts.js";
import { findSingleSignOn, leaveForProvider, resumeSignIn, revokeSignIn } from "./app/single-sign-on.js";
import { forgetAddresses, listenToAddress } from "./lib/address.js";
import { ignoreRepeatedPresses } from "./lib/repeated-presses.js";

const TOKEN_STORAGE_KEY = "wharfage-token";
const WRONG_TOKEN = "The token is wrong.";

/** @type {Session | undefined} */
let session;

const singleSignOnAt = await findSingleSignOn();
const actions = {
  signIn,
  signOut: onSignOut,
  singleSignOn: singleSignOnAt ? () => beginSingleSignOn(singleSignOnAt) : undefined,
};

/** @param {string} home */
async function beginSingleSignOn(home) {
  const problem = await leaveForProvider(home);
  if (problem) endSession(problem);
}

function onSignOut() {
  const token = sessionStorage.getItem(TOKEN_STORAGE_KEY);
  if (singleSignOnAt && token) revokeSignIn(token);
  signOut();
}

/** @param {string} token */
function signIn(token) {
  // `fetch` refuses a header that is not ASCII, and that error would look like a host that is down.
  if (/[^!-~]/.test(token)) {
    endSession(WRONG_TOKEN);
    return;
  }
  session?.end();
  sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
  session = new Session(token, {
    draw: (current) => draw(current, actions),
    onRefused,
  });
  session.redraw();
}

/** A mistyped token keeps the address, so that the link in an alert still leads where it should. */
function onRefused() {
  if (session?.wasAccepted) signOut("The token is no longer accepted.");
  else endSession(WRONG_TOKEN);
}

/** @param {string} [problem] */
function signOut(problem) {
  endSession(problem);
  forgetAddresses();
}

/** @param {string} [problem] The sign-in form shows this. */
function endSession(problem) {
  session?.end();
  session = undefined;
  sessionStorage.removeItem(TOKEN_STORAGE_KEY);
  drawSignedOut(actions, problem);
}

const resumed = await resumeSignIn(singleSignOnAt);
ignoreRepeatedPresses();
listenForShortcuts();
listenToAddress(() => session?.onAddressChange());

const token = resumed.token ?? sessionStorage.getItem(TOKEN_STORAGE_KEY);
if (token === null || resumed.problem) endSession(resumed.problem);
else signIn(token);
