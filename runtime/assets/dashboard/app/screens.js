// The list of screens, and the choice of one for an address.

import { href, hrefWith, navigate } from "../lib/address.js";
import { archiveScreen } from "../screens/archive.js";
import { auditScreen } from "../screens/audit.js";
import { groupsScreen } from "../screens/groups.js";
import { healthScreen } from "../screens/health.js";
import { holdsScreen } from "../screens/holds.js";
import { homeScreen } from "../screens/home.js";
import { keysScreen } from "../screens/keys.js";
import { lettersScreen } from "../screens/letters.js";
import { logsScreen } from "../screens/logs.js";
import { pluginsScreen } from "../screens/plugins.js";
import { redrivesScreen } from "../screens/redrives.js";
import { sourcesScreen } from "../screens/sources.js";
import { summaryScreen } from "../screens/summary.js";
import { tasksScreen } from "../screens/tasks.js";
import { trackersScreen } from "../screens/trackers.js";
import { emptyState, link, panel, screenHeader } from "../widgets/basics.js";
import { loaded } from "../widgets/loaded.js";

/** @import { Feature, Queue } from "../api/types/host.js" */
/** @import { Address } from "../lib/address.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { IconName } from "../widgets/icons.js" */
/** @import { Page, QueuePage } from "./page.js" */

/**
 * @typedef {object} ScreenInfo
 * @property {string} tab This is the screen's name in the address.
 * @property {string} title
 * @property {IconName} icon
 * @property {boolean} [isForStaff]
 * @property {Feature} [feature] A partner is offered the screen only for a queue in which it has this.
 * @property {(queue: Queue) => boolean} [appliesTo]
 */

/**
 * A screen with `ofQueue` needs a queue in the address, and a screen with `ofHost` does not.
 * @typedef {ScreenInfo & ({ofQueue: (page: QueuePage) => Child} | {ofHost: (page: Page) => Child})} Screen
 */

/** @type {Screen} */
export const HOME = { tab: "", title: "Overview", icon: "home", ofHost: homeScreen };

/** @type {Screen} */
const LETTERS = { tab: "", title: "Dead letters", icon: "letter", feature: "letters", ofQueue: lettersScreen };

/**
 * The navigation lists these under the queue picker.
 * @type {Screen[]}
 */
export const QUEUE_SCREENS = [
  { tab: "summary", title: "Summary", icon: "chart", ofQueue: summaryScreen },
  { tab: "tasks", title: "Tasks", icon: "list", feature: "tasks", ofQueue: tasksScreen },
  { tab: "holds", title: "Holds", icon: "pause", feature: "holds", ofQueue: holdsScreen },
  {
    tab: "keys",
    title: "Blocked keys",
    icon: "key",
    feature: "keys",
    appliesTo: (queue) => queue.ordered,
    ofQueue: keysScreen,
  },
  { tab: "groups", title: "Failure groups", icon: "layers", feature: "letters", ofQueue: groupsScreen },
  LETTERS,
  { tab: "redrives", title: "Redrives", icon: "redo", feature: "redrives", ofQueue: redrivesScreen },
  { tab: "archive", title: "Archive", icon: "box", isForStaff: true, ofHost: archiveScreen },
  {
    tab: "trackers",
    title: "Trackers",
    icon: "flag",
    feature: "trackers",
    appliesTo: (queue) => queue.tracked,
    ofQueue: trackersScreen,
  },
  { tab: "logs", title: "Logs", icon: "terminal", feature: "logs", ofHost: logsScreen },
  {
    tab: "sources",
    title: "Sources",
    icon: "inflow",
    isForStaff: true,
    appliesTo: (queue) => queue.hasSources,
    ofQueue: sourcesScreen,
  },
];

/** @type {Screen} */
export const PLUGINS = { tab: "plugins", title: "Plugins", icon: "plug", ofHost: pluginsScreen };

/** @type {Screen[]} */
export const HOST_SCREENS = [
  PLUGINS,
  { tab: "health", title: "Health", icon: "pulse", isForStaff: true, ofHost: healthScreen },
  { tab: "audit", title: "Audit log", icon: "clock", isForStaff: true, ofHost: auditScreen },
];

/**
 * A queue with no tab, or with an unknown tab, means the queue's dead letters. Alerts link there.
 * @param {Address} address
 */
export function screenAt({ queue, tab }) {
  const named = [...QUEUE_SCREENS, ...HOST_SCREENS].find((screen) => tab !== "" && screen.tab === tab);
  return named ?? (queue ? LETTERS : HOME);
}

/** @param {Page} page */
export const screenTitle = (page) => screenAt(page.address).title;

/**
 * @param {Page} page
 * @returns {Child}
 */
export function screenContent(page) {
  const { address, queue } = page;
  const screen = screenAt(address);
  if (screen.isForStaff && page.isPartner) return deadEnd(screen, "This screen is not for partners");
  if (address.queue && !queue) return deadEnd(screen, `There is no queue named ${address.queue}`);
  if ("ofHost" in screen) return screen.ofHost(page);
  if (queue) return screen.ofQueue({ ...page, queue });

  const [first] = page.queues;
  if (first) navigate(hrefWith({ queue: first.name }), { replace: true });
  return loaded(page.overview, () => deadEnd(screen, "There is no queue to show"));
}

/**
 * @param {Screen} screen
 * @param {string} reason
 */
function deadEnd(screen, reason) {
  return [screenHeader(screen.title), panel({}, emptyState(reason, link(href({}), "Go to the overview")))];
}
