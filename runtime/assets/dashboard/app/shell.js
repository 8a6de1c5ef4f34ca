// The frame around every screen: the sidebar, the top bar, and the banners of an outage.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, formatTime, sentence } from "../lib/format.js";
import { badge, button, callout, link } from "../widgets/basics.js";
import { brand, icon } from "../widgets/icons.js";
import { verdict } from "../widgets/problems.js";
import { navigation } from "./navigation.js";
import { HOME, screenAt } from "./screens.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Page } from "./page.js" */

const ROLE_NAMES = { admin: "admin", viewer: "read only", partner: "partner" };

/**
 * @param {Page} page
 * @param {Child} content
 * @param {() => void} signOut
 */
export function shell(page, content, signOut) {
  const { address, caller, session } = page;
  const screenKey = JSON.stringify([address.queue, address.tab]);
  return h(
    "div.shell",
    { class: session.isMenuOpen && "menu-open" },
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the content"),
    topBar(page),
    h(
      "aside.sidebar",
      h("a.home-link", { href: href({}) }, brand()),
      navigation(page),
      h(
        "div.account",
        h("p", { id: "caller" }, h("strong", caller.name), " ", h("span.quiet", ROLE_NAMES[caller.role])),
        button("Sign out", () => signOut(), { kind: "plain" }),
      ),
    ),
    h(
      "main",
      { tabindex: -1 },
      h("div.stack.tight", { id: "banners", role: "alert" }, outageBanners(page), frozenBanner(page)),
      h("div.stack", { key: screenKey, id: "screen" }, content),
    ),
  );
}

/** @param {Page} page */
function topBar({ session, overview }) {
  const toggleMenu = () => {
    session.isMenuOpen = !session.isMenuOpen;
    session.redraw();
  };
  const toggleLive = () => {
    session.isLive = !session.isLive;
    session.redraw();
  };
  const { tone, label } = verdict(overview);
  const menuProps = { "aria-label": "Menu", "aria-expanded": String(session.isMenuOpen), onclick: toggleMenu };
  return h(
    "header.top-bar",
    h("button.plain.square.menu-button", menuProps, icon("menu")),
    h("a", { id: "verdict", href: href({}) }, badge(tone, label)),
    h("span.spacer"),
    overview.data && h("span.quiet.updated", `Updated ${formatTime(overview.loadedAt)}`),
    h("label.choice", h("input", { type: "checkbox", checked: session.isLive, onchange: toggleLive }), "Live"),
    button("Refresh", () => session.reader.loadAll({ rescan: true })),
  );
}

/** @param {Page} page */
function frozenBanner({ session, overview }) {
  if (session.isLive || !overview.data) return null;
  return callout("notice", `Live updates are off. The state of the host is from ${formatTime(overview.loadedAt)}.`);
}

/**
 * Losing the host, or one of its components, changes what every screen means.
 * @param {Page} page
 */
function outageBanners({ overview, address, isPartner }) {
  if (overview.error?.code === "no_answer") {
    const age = overview.data && `Nothing has been updated since ${formatTime(overview.loadedAt)}. `;
    return callout("critical", h("strong", sentence(overview.error.message)), " ", age, "This page keeps trying.");
  }
  // These two screens list the same problems in full.
  if (screenAt(address) === HOME || address.tab === "health") return null;

  const outages = overview.data?.problems.filter(({ kind }) => kind === "component") ?? [];
  // Lesser outages often follow from the worst, so only those as severe as the first get a banner.
  const worst = outages.filter(({ severity }) => severity === outages[0]?.severity);
  return worst.map(({ severity, title, cause }) =>
    callout(
      severity,
      [h("strong", `${capitalize(title)}.`), ` ${sentence(cause)} `],
      !isPartner && link(href({ tab: "health" }), "See what to do"),
    ),
  );
}
