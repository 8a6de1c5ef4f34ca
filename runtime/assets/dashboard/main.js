// The dashboard's entry point. It signs the user in, and then keeps the page in step with the URL
// and with the host.

import * as actions from "./actions.js";
import * as api from "./api.js";
import { loadAudit } from "./audit.js";
import { showDetail } from "./detail.js";
import { reportOutcome } from "./dialog.js";
import { byId, setContent, showLoading, typedById } from "./dom.js";
import { capitalize, errorMessage, formatTimeOfDay } from "./format.js";
import { loadGroups } from "./groups.js";
import { loadHealth, queueHealth, showHealthSummary } from "./health.js";
import { loadHolds } from "./holds.js";
import { loadKeys } from "./keys.js";
import { loadLetters } from "./letters.js";
import { loadLogs } from "./logs.js";
import { fillQueuePicker, listenToNavigation, showNavigation } from "./navigation.js";
import { CARD_IDS, showOverview } from "./overview.js";
import { loadPlugins } from "./plugins.js";
import { loadRedrives } from "./redrives.js";
import { listenToList, selectedLetterIds, syncSelection } from "./selection.js";
import { loadSources } from "./sources.js";
import { loadTrackers } from "./trackers.js";
import { currentView, tabHref } from "./view.js";
import { emptyState } from "./widgets.js";

/** @import { Health, Queue, Session, Stats } from "./types.js" */
/** @import { Render, View } from "./view.js" */

const REFRESH_INTERVAL_MS = 5000;
const REDRIVES_REFRESH_INTERVAL_MS = 1250;

const tokenInput = typedById("token", HTMLInputElement);

/**
 * This is undefined while nobody is signed in.
 * @type {Session | undefined}
 */
let session;
/** @type {View | undefined} */
let shownView;
/** This is the number of dead letters in the shown queue. */
let letterCount = 0;
/** Each update takes the next id, so that a slow update cannot overwrite a later one. */
let latestUpdateId = 0;
let refreshTimer = 0;

const isAdmin = () => session?.caller.role === "admin";
const isPartner = () => session?.caller.role === "partner";
const mayChange = () => isAdmin() || isPartner();

/**
 * Replaces the dashboard with the sign-in form, and abandons any update that is in progress.
 * @param {string} [problem]
 */
function showSignIn(problem = "") {
  session = undefined;
  shownView = undefined;
  latestUpdateId += 1;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  byId("app").hidden = true;
  byId("sign-in").hidden = false;
  setContent("sign-in-error", problem);
  tokenInput.focus();
}

/**
 * Forgets the token, clears the cards and the list, and shows the sign-in form.
 * @param {string} [problem]
 */
function signOut(problem) {
  api.clearToken();
  showSignIn(problem);
  for (const id of [...CARD_IDS, "list"]) showLoading(id);
}

/** Signs in with the stored token. The token is forgotten only if the host refuses it. */
async function signIn() {
  try {
    session = await api.getSession();
  } catch (error) {
    const problem = `${capitalize(errorMessage(error))}.`;
    if (api.isUnauthorized(error)) signOut(problem);
    else showSignIn(problem);
    return;
  }
  tokenInput.value = "";
  byId("sign-in").hidden = true;
  byId("app").hidden = false;
  byId("app").classList.toggle("partner", isPartner());
  setContent("caller", mayChange() ? session.caller.name : `${session.caller.name} (read only)`);
  fillQueuePicker(session.queues);
  await update();
}

/** @param {SubmitEvent} event */
function onSignInSubmit(event) {
  event.preventDefault();
  const token = tokenInput.value.trim();
  // `fetch` refuses a header that is not ASCII, and that error would look like a host that is down.
  if (/[^!-~]/.test(token)) {
    showSignIn("The token is wrong.");
    return;
  }
  api.setToken(token);
  void signIn();
}

/**
 * Fetches and shows everything that the URL's view needs, and schedules the next update.
 * @param {object} [options]
 * @param {boolean} [options.rescan] If this is true, the host first reads the queue again.
 */
async function update({ rescan = false } = {}) {
  if (!session) return;
  const view = currentView();
  const queue = session.queues.find(({ name }) => name === view.queue);
  if (!queue) {
    // The change of URL starts another update, for the first queue.
    location.replace(tabHref(session.queues[0]?.name ?? "", view.tab));
    return;
  }
  latestUpdateId += 1;
  const updateId = latestUpdateId;
  clearTimeout(refreshTimer);

  showNavigation(view, queue, isPartner());
  clearPreviousView(view);
  void showDetail(view, { mayChange: mayChange(), mayArchive: isAdmin(), runAction: actOnLetters });

  /** @type {unknown[]} */
  const errors = [];
  const healthRequest = isPartner() ? Promise.resolve(undefined) : api.getHealth();
  const statsRequest = collectError(api.getStats(view.queue), errors);
  const tabRequest = loadTab(view, queue, { healthRequest, statsRequest, rescan });

  // Each part is shown as soon as it arrives, because in an outage health answers long before the
  // other requests do.
  const tabShown = showTab(tabRequest, updateId, errors);
  const health = await collectError(healthRequest, errors);
  if (updateId === latestUpdateId && !byId("banners").hasChildNodes()) showHealthSummary(health, []);
  const [stats] = await Promise.all([statsRequest, tabShown]);

  if (updateId !== latestUpdateId) return;
  if (errors.some(api.isUnauthorized)) {
    signOut("The token is no longer accepted.");
    return;
  }
  showSummary(view, health, stats, errors);
  const interval = view.tab === "redrives" ? REDRIVES_REFRESH_INTERVAL_MS : REFRESH_INTERVAL_MS;
  refreshTimer = setTimeout(updateIfLive, interval);
}

/** Updates the page if the Live box is ticked and the page is visible. */
function updateIfLive() {
  if (typedById("auto", HTMLInputElement).checked && !document.hidden) void update();
}

/**
 * Removes the content that belongs to another queue or another tab than the new view's.
 * @param {View} view
 */
function clearPreviousView(view) {
  const isOtherQueue = view.queue !== shownView?.queue;
  const isOtherTab = view.tab !== shownView?.tab;
  if (isOtherQueue) CARD_IDS.forEach(showLoading);
  if (isOtherQueue || isOtherTab) {
    showLoading("list");
    setContent("chips");
    setContent("pages");
    syncSelection();
  }
  shownView = view;
}

/**
 * Returns a request's reply. If the request fails, this adds to `errors` and returns undefined.
 * @template Reply
 * @param {Promise<Reply>} request
 * @param {unknown[]} errors
 */
async function collectError(request, errors) {
  try {
    return await request;
  } catch (error) {
    errors.push(error);
    return undefined;
  }
}

/**
 * Fetches the data for the view's tab. An unknown tab shows the dead letters.
 * @param {View} view
 * @param {Queue} queue
 * @param {object} options
 * @param {Promise<Health | undefined>} options.healthRequest
 * @param {Promise<Stats | undefined>} options.statsRequest
 * @param {boolean} options.rescan
 * @returns {Promise<Render>}
 */
function loadTab(view, queue, { healthRequest, statsRequest, rescan }) {
  switch (view.tab) {
    case "groups":
      return loadGroups(view, mayChange());
    case "redrives":
      return loadRedrives(view.queue, mayChange());
    case "trackers":
      return loadTrackers(view, statsRequest);
    case "holds":
      return loadHolds(queue, isAdmin());
    case "keys":
      return loadKeys(view, isAdmin());
    case "sources":
      return loadSources(view.queue);
    case "plugins":
      return loadPlugins(mayChange());
    case "logs":
      return loadLogs(view);
    case "audit":
      return loadAudit(view);
    case "health":
      return loadHealth(healthRequest);
    default:
      return loadLetters(view, { mayChange: mayChange(), rescan });
  }
}

/**
 * Shows a tab once it has loaded, unless a later update has started by then.
 * @param {Promise<Render>} tabRequest
 * @param {number} updateId
 * @param {unknown[]} errors A failure to load the tab is added to this list.
 */
async function showTab(tabRequest, updateId, errors) {
  let render;
  try {
    render = await tabRequest;
  } catch (error) {
    errors.push(error);
    render = () => showTabError(error);
  }
  if (updateId === latestUpdateId) render();
  syncSelection();
}

/**
 * Says why the tab cannot be loaded. A table from an earlier update stays on the page instead.
 * @param {unknown} error
 */
function showTabError(error) {
  if (byId("list").querySelector("table")) return;
  setContent("list", emptyState("This cannot be loaded", capitalize(errorMessage(error))));
}

/**
 * Updates everything around the tab: the banners, the cards, the title and the queue's buttons.
 * @param {View} view
 * @param {Health | undefined} health
 * @param {Stats | undefined} stats
 * @param {unknown[]} errors
 */
function showSummary(view, health, stats, errors) {
  const problems = errors.map(errorMessage);
  if (stats?.warning) problems.push(stats.warning);
  showHealthSummary(health, problems);
  showOverview(view, stats, queueHealth(health, view.queue));

  letterCount = stats?.dlq.messageCount ?? 0;
  const countPrefix = letterCount > 0 ? `(${letterCount}) ` : "";
  document.title = `${countPrefix}${view.queue} · Wharfage`;
  byId("app").classList.toggle("stale", errors.length > 0);
  if (errors.length === 0) setContent("updated", `Updated ${formatTimeOfDay(Date.now())}`);
  for (const button of byId("queue-actions").querySelectorAll("button")) {
    button.disabled = !mayChange() || letterCount === 0;
  }
}

/**
 * @param {"retry" | "archive"} action
 * @param {string[]} ids
 */
async function actOnLetters(action, ids) {
  await reportOutcome(api.runAction(currentView().queue, action, { ids }));
  await update();
}

/**
 * Redrives the dead letters that match the current view's filters.
 * @param {string} queue
 */
function redriveMatching(queue) {
  const { q: search, category, group } = currentView();
  const filters = Object.entries({ search, category, group }).filter(([, value]) => value !== "");
  const description = filters.length > 0 ? "all that match" : "every letter";
  return actions.redrive(queue, Object.fromEntries(filters), description);
}

/**
 * Makes a button run an action on the current queue, update the page, and take the focus back.
 * @param {string} buttonId
 * @param {(queue: string) => Promise<void>} action
 */
function bindQueueAction(buttonId, action) {
  const button = byId(buttonId);
  button.addEventListener("click", async () => {
    await action(currentView().queue);
    await update();
    button.focus();
  });
}

bindQueueAction("dry-run", actions.dryRun);
bindQueueAction("process", actions.process);
bindQueueAction("redrive", redriveMatching);
bindQueueAction("retry-all", (queue) => actions.retryAll(queue, letterCount));
bindQueueAction("purge", (queue) => actions.purge(queue, letterCount));
byId("retry-selected").addEventListener("click", () => actOnLetters("retry", selectedLetterIds()));
byId("archive-selected").addEventListener("click", () => actOnLetters("archive", selectedLetterIds()));
byId("refresh").addEventListener("click", () => update({ rescan: true }));
byId("auto").addEventListener("change", updateIfLive);
byId("sign-out").addEventListener("click", () => signOut());
byId("sign-in").addEventListener("submit", onSignInSubmit);
document.addEventListener("visibilitychange", updateIfLive);
addEventListener("hashchange", () => update());
// `requestUpdate` in widgets.js sends this event.
addEventListener("changed", () => update());
listenToNavigation();
listenToList();

if (api.hasToken()) void signIn();
else showSignIn();
