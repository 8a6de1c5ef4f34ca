// The navigation: the overview, the queue picker with that queue's screens, and the host's screens.

import * as paths from "../api/paths.js";
import { href, navigate } from "../lib/address.js";
import { h, valueOf } from "../lib/dom.js";
import { formatCompact } from "../lib/format.js";
import { icon } from "../widgets/icons.js";
import { figuresOf } from "./page.js";
import { HOME, HOST_SCREENS, PLUGINS, QUEUE_SCREENS, screenAt } from "./screens.js";

/** @import { Queue } from "../api/types/host.js" */
/** @import { Page } from "./page.js" */
/** @import { Screen } from "./screens.js" */

/** @param {Page} page */
export function navigation(page) {
  const queue = page.queues.find(({ name }) => name === page.session.lastQueue) ?? page.queues[0];
  const hostLinks = hostScreens(page).map((screen) => screenLink(page, screen));
  return h(
    "nav",
    { id: "navigation", "aria-label": "Screens" },
    screenLink(page, HOME),
    queue && [
      queuePicker(page, queue),
      QUEUE_SCREENS.filter((screen) => isOffered(page, screen, queue)).map((screen) => screenLink(page, screen, queue)),
    ],
    hostLinks.length > 0 && [h("p.nav-heading", page.isPartner ? "Your code" : "Host"), hostLinks],
  );
}

/** @param {Page} page */
function hostScreens(page) {
  if (!page.isPartner) return HOST_SCREENS;
  const ownsPlugins = page.read(paths.plugins).data?.plugins.length;
  return ownsPlugins ? [PLUGINS] : [];
}

/**
 * @param {Page} page
 * @param {Screen} screen
 * @param {Queue} queue
 */
function isOffered(page, screen, queue) {
  if (screen.appliesTo && !screen.appliesTo(queue)) return false;
  if (!page.isPartner) return true;
  if (screen.isForStaff) return false;
  // A screen that has just emptied stays in the list until the partner leaves it.
  const isCurrent = screen === screenAt(page.address) && queue === page.queue;
  return isCurrent || !screen.feature || Boolean(figuresOf(page, queue.name)?.has[screen.feature]);
}

/**
 * Choosing a queue stays on the same screen, if that queue has the screen.
 * @param {Page} page
 * @param {Queue} current
 */
function queuePicker(page, current) {
  /** @param {Event} event */
  const onchange = (event) => {
    const queue = page.queues.find(({ name }) => name === valueOf(event));
    if (!queue) return;
    const screen = screenAt(page.address);
    const canStay = QUEUE_SCREENS.includes(screen) && isOffered(page, screen, queue);
    navigate(href({ queue: queue.name, tab: canStay ? screen.tab : "summary" }));
  };
  const options = page.queues.map(({ name }) => h("option", { key: name, value: name }, name));
  return [
    h("label.nav-heading", { for: "queue" }, "Queue"),
    h("select", { id: "queue", value: current.name, onchange }, options),
  ];
}

/**
 * @param {Page} page
 * @param {Screen} screen
 * @param {Queue} [queue]
 */
function screenLink(page, screen, queue) {
  const count = queue && countFor(page, screen, queue);
  const props = {
    key: screen.title,
    href: href({ queue: queue?.name, tab: screen.tab }),
    "aria-current": screen === screenAt(page.address) && "page",
  };
  return h("a", props, icon(screen.icon), h("span", screen.title), count ? h("small", formatCompact(count)) : null);
}

/**
 * @param {Page} page
 * @param {Screen} screen
 * @param {Queue} queue
 */
function countFor(page, screen, queue) {
  const figures = page.overview.isFresh ? figuresOf(page, queue.name) : undefined;
  if (screen.tab === "holds") return figures?.held;
  return screen.tab === "" ? figures?.letters : undefined;
}
