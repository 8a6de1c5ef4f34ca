// Signing in, and keeping the page in step with the URL and the host.

import * as actions from "./actions.js";
import * as api from "./api.js";
import { showDetail } from "./detail.js";
import { el, empty, fill, find, part, showLoading, status } from "./dom.js";
import { clock, sentence } from "./format.js";
import { loadGroups, loadRedrives } from "./groups.js";
import { loadHolds } from "./holds.js";
import { loadLetters, selected, showSelection, watchList } from "./letters.js";
import { CARDS, showOverview } from "./overview.js";
import { loadPlugins } from "./plugins.js";
import { loadAudit, loadHealth, loadLogs, loadTrackers } from "./tables.js";
import { current, href, start } from "./view.js";

/** @import { View } from "./view.js" */

const REFRESH_MS = 5000;
const TYPING_MS = 200;
const picker = find("queue", HTMLSelectElement);
const search = find("search", HTMLInputElement);
const token = find("token", HTMLInputElement);

/** @type {api.Session | undefined} */
let session;
/** @type {View | undefined} What the page shows now. */
let shown;
let letterCount = 0;
/** Counts updates, so that a slow answer cannot overwrite a later one. */
let round = 0;
let refreshTimer = 0;
let typingTimer = 0;

const isAdmin = () => session?.caller.role === "admin";
const isPartner = () => session?.caller.role === "partner";
const mayChange = () => isAdmin() || isPartner();

/** @param {string} problem */
function showSignIn(problem) {
  session = shown = undefined;
  round += 1;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  part("app").hidden = true;
  part("sign-in").hidden = false;
  fill("sign-in-error", problem);
  token.focus();
}

/** @param {string} [problem] */
function signOut(problem = "") {
  api.setToken(null);
  showSignIn(problem);
  for (const id of [...CARDS, "list"]) showLoading(id);
}

async function signIn() {
  try {
    session = await api.session();
  } catch (error) {
    const isRefused = error instanceof api.ApiError && error.status === 401;
    return (isRefused ? signOut : showSignIn)(`${sentence(api.reasonOf(error))}.`);
  }
  token.value = "";
  part("sign-in").hidden = true;
  part("app").hidden = false;
  part("app").classList.toggle("partner", isPartner());
  fill("caller", mayChange() ? session.caller.name : `${session.caller.name} (read only)`);
  picker.replaceChildren(...session.queues.map(({ name }) => el("option", { value: name }, name)));
  await update();
}

/**
 * Everything that follows from the URL alone.
 * @param {View} view
 * @param {api.Queue} queue
 */
function showFrame(view, queue) {
  const tabs = [
    ["", "Dead letters"],
    ["groups", "Groups"],
    ["redrives", "Redrives"],
    ...(queue.tracked ? [["trackers", "Trackers"]] : []),
    ["holds", "Holds"],
    ["plugins", "Plugins"],
    ["logs", "Logs"],
    ...(isPartner()
      ? []
      : [
          ["audit", "Audit"],
          ["health", "Health"],
        ]),
  ];
  fill(
    "tabs",
    ...tabs.map(([tab = "", name]) =>
      el("a", { id: `tab-${tab}`, href: start(view.queue, tab), ariaCurrent: String(tab === view.tab) }, name),
    ),
  );
  find("overall", HTMLAnchorElement).href = start(view.queue, "health");
  picker.value = view.queue;
  search.placeholder = view.tab === "trackers" ? "Find a key" : "Search reasons, bodies and headers  ( / )";
  if (document.activeElement !== search) search.value = view.q;
  part("tools").hidden = !["", "trackers"].includes(view.tab);
  part("queue-actions").hidden = view.tab !== "";
  if (view.queue !== shown?.queue) CARDS.forEach(showLoading);
  if (view.queue !== shown?.queue || view.tab !== shown.tab) {
    showLoading("list");
    ["chips", "pages"].forEach((id) => fill(id));
    showSelection();
  }
  shown = view;
}

/**
 * @param {api.Health | undefined} health
 * @param {string[]} problems
 */
function showHealth(health, problems) {
  const ailing = Object.entries(health?.components ?? {}).filter(
    ([name, one]) => name !== "dlq" && one.status !== "healthy",
  );
  const banner = (/** @type {api.Status} */ level, /** @type {string} */ title, /** @type {string} */ words) =>
    el("p", { className: `banner ${level}` }, status(level, `${title}:`), ` ${sentence(words)}`);
  const unsaid = [...new Set(problems)].filter((problem) => !ailing.some(([, one]) => one.message === problem));
  fill(
    "banners",
    ...ailing.map(([name, one]) => banner(one.status, sentence(name), one.message)),
    ...unsaid.map((problem) => banner(health ? "degraded" : "unhealthy", "Not up to date", problem)),
  );
  fill("overall", status(health?.overall ?? "unhealthy", health ? `Host ${health.overall}` : "No contact"));
  for (const option of picker.options) {
    const count = health?.components.dlq.queues.find((queue) => queue.workQueue === option.value)?.messageCount;
    const label = count && picker.length > 1 ? `${option.value} (${count})` : option.value;
    if (option.text !== label) option.text = label;
  }
}

/** @param {boolean} [rescan] Whether the host should read the queue again first. */
async function update(rescan = false) {
  const view = current();
  const queue = session?.queues.find(({ name }) => name === view.queue);
  if (!session) return;
  if (!queue) return location.replace(start(session.queues[0]?.name ?? "", view.tab));
  const mine = ++round;
  clearTimeout(refreshTimer);
  showFrame(view, queue);
  void showDetail(view, mayChange() ? actOn : undefined, isAdmin());

  /** @type {unknown[]} */
  const errors = [];
  const note = (/** @type {unknown} */ error) => void errors.push(error);
  const askedHealth = isPartner() ? Promise.resolve(undefined) : api.health();
  const askedStats = api.stats(view.queue).catch(note);
  /** @type {Map<string, () => Promise<() => void>>} */
  const tabs = new Map([
    ["groups", () => loadGroups(view, mayChange())],
    ["redrives", () => loadRedrives(view, mayChange())],
    ["trackers", () => loadTrackers(view, askedStats)],
    ["holds", () => loadHolds(queue, isAdmin())],
    ["plugins", () => loadPlugins(mayChange())],
    ["logs", () => loadLogs(view)],
    ["audit", () => loadAudit(view)],
    ["health", () => loadHealth(askedHealth)],
  ]);
  const askedList = tabs.get(view.tab)?.() ?? loadLetters(view, { mayChange: mayChange(), rescan });
  // Each part shows as it arrives: in an outage, health answers long before the rest.
  const list = askedList
    .then(
      (show) => mine === round && show(),
      (error) => {
        note(error);
        if (mine === round && !part("list").querySelector("table"))
          fill("list", empty("This cannot be loaded", sentence(api.reasonOf(error))));
      },
    )
    .then(showSelection);
  const health = await askedHealth.catch(note);
  if (mine === round && !part("banners").hasChildNodes()) showHealth(health, []);
  const [stats] = await Promise.all([askedStats, list]);
  if (mine !== round) return;
  if (errors.some((error) => error instanceof api.ApiError && error.status === 401))
    return signOut("The token is no longer accepted.");

  showHealth(health, [...errors.map(api.reasonOf), ...(stats?.warning ? [stats.warning] : [])]);
  showOverview(
    view,
    stats,
    health?.components.dlq.queues.find((one) => one.workQueue === view.queue),
  );
  letterCount = stats?.dlq.messageCount ?? 0;
  document.title = `${letterCount > 0 ? `(${letterCount}) ` : ""}${view.queue} · Wharfage`;
  part("app").classList.toggle("stale", errors.length > 0);
  if (errors.length === 0) fill("updated", `Updated ${clock(Date.now())}`);
  for (const button of part("queue-actions").querySelectorAll("button"))
    button.disabled = !mayChange() || letterCount === 0;
  refreshTimer = setTimeout(updateIfLive, view.tab === "redrives" ? REFRESH_MS / 4 : REFRESH_MS);
}

function updateIfLive() {
  if (find("auto", HTMLInputElement).checked && !document.hidden) void update();
}

/**
 * @param {"retry" | "archive"} action
 * @param {string[]} ids
 */
async function actOn(action, ids) {
  await actions.change(current().queue, action, { ids });
  await update();
}

/** @type {Record<string, (queue: string) => Promise<void>>} */
const QUEUE_ACTIONS = {
  "dry-run": (queue) => actions.process(queue, true),
  process: (queue) => actions.process(queue, false),
  redrive: (queue) => {
    const { q: search, category, group } = current();
    const chosen = Object.entries({ search, category, group }).filter(([, value]) => value !== "");
    return actions.redrive(queue, Object.fromEntries(chosen), chosen.length > 0 ? "all that match" : "every letter");
  },
  "retry-all": (queue) => actions.retryAll(queue, letterCount),
  purge: (queue) => actions.purge(queue, letterCount),
};
for (const [id, action] of Object.entries(QUEUE_ACTIONS)) {
  part(id).addEventListener("click", () =>
    action(current().queue)
      .then(() => update())
      .then(() => part(id).focus()),
  );
}
part("retry-selected").addEventListener("click", () => actOn("retry", [...selected]));
part("archive-selected").addEventListener("click", () => actOn("archive", [...selected]));
part("refresh").addEventListener("click", () => update(true));
part("auto").addEventListener("change", updateIfLive);
part("sign-out").addEventListener("click", () => signOut());
part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // fetch refuses a header that is not ASCII, which would look like a host that is down.
  if (/[^!-~]/.test(token.value.trim())) return showSignIn("The token is wrong.");
  api.setToken(token.value.trim());
  void signIn();
});
picker.addEventListener("change", () => location.assign(start(picker.value, "")));
search.addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => location.replace(href({ q: search.value.trim() })), TYPING_MS);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", updateIfLive);
for (const event of ["hashchange", "changed"]) addEventListener(event, () => update());
watchList();

if (api.hasToken()) void signIn();
else showSignIn("");
