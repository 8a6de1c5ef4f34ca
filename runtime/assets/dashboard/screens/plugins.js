// Each plugin's versions, how they are faring, and who released what.

import * as paths from "../api/paths.js";
import { latestChange, promote, rollBack, trial, upload } from "../dialogs/releases.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, formatBytes, formatNumber, plural, sentence, shortDigest } from "../lib/format.js";
import { actionButton, badge, disclosure, linkButton, panel, screenHeader } from "../widgets/basics.js";
import { section, tag, timeAgo, timeOfDay, unknown } from "../widgets/basics.js";
import { filterChip, textFilter } from "../widgets/filters.js";
import { loaded } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { subline, table } from "../widgets/table.js";
import { pluginSetup } from "./plugin-setup.js";

/** @import { Plugin, Release, Runs, Version } from "../api/types/plugins.js" */
/** @import { Page } from "../app/page.js" */

const LATEST_RELEASE_COUNT = 5;
const MAX_PLUGINS_WITHOUT_SEARCH = 5;

/** @param {Page} page */
export function pluginsScreen(page) {
  const { address } = page;
  const read = page.read(paths.plugins);
  const panels = loaded(read, ({ plugins }) => {
    const words = address.q.trim().toLowerCase();
    const matching = plugins
      .filter(({ name }) => !address.plugin || name === address.plugin)
      .filter(({ name, owner }) => `${name} ${owner ?? ""}`.toLowerCase().includes(words));
    const { offset, limit } = pageQuery(address);
    const shown = matching.slice(offset, offset + limit);
    if (shown.length === 0) return panel({}, emptyList(address, "plugin", "A partner sees those that it owns."));
    return [
      ...shown.map((plugin) => pluginPanel(page, plugin)),
      matching.length > limit && panel({}, pager(address, shown.length, matching.length)),
    ];
  });
  const hasSearch = address.q !== "" || (read.data?.plugins.length ?? 0) > MAX_PLUGINS_WITHOUT_SEARCH;
  return [
    screenHeader("Plugins", "Upload a version, try it on the dead letters, and promote it."),
    (hasSearch || address.plugin) &&
      h(
        "div.filters",
        { role: "search" },
        hasSearch && textFilter(address, "q", "Name or owner"),
        address.plugin && filterChip(address, "plugin", "Plugin"),
      ),
    h("div.stack", { id: "list" }, read.data ? panels : panel({}, panels)),
  ];
}

/**
 * @param {Page} page
 * @param {Plugin} plugin
 */
function pluginPanel(page, plugin) {
  const { name, owner, pinned } = plugin;
  const change = latestChange(plugin);
  const title = [name, " ", owner && tag(`owned by ${owner}`), " ", pinned && tag("pinned")];
  const actions = [
    linkButton(href({ tab: "logs", plugin: name }), "Logs"),
    !pinned && plugin.rollbackTo && actionButton(page, "Roll back…", () => rollBack(page, plugin)),
    !pinned && actionButton(page, "Upload…", () => upload(page, plugin), { kind: "primary" }),
  ];
  return panel(
    { key: name, title, actions },
    change && h("p.panel-body", sentence(change)),
    versionTable(page, plugin),
    h("div.panel-body.columns", pluginSetup(plugin), releaseList(plugin)),
  );
}

/**
 * @param {Page} page
 * @param {Plugin} plugin
 */
function versionTable(page, plugin) {
  /** @param {Version} version */
  const nameCell = ({ name, sha256, size }) => [
    h("strong", capitalize(name)),
    subline([h("code", shortDigest(sha256)), size !== null && ` · ${formatBytes(size)}`]),
  ];
  /** @param {Version} version */
  const uploadCell = ({ uploadedAt, uploadedBy }) => uploadedAt && [timeAgo(uploadedAt), subline(`by ${uploadedBy}`)];
  /** @param {Version} version */
  const buttons = (version) =>
    h(
      "div.row",
      actionButton(page, "Trial…", () => trial(page, plugin, version)),
      version.role !== "active" && actionButton(page, "Promote…", () => promote(page, plugin, version)),
    );
  return table({
    rows: plugin.versions,
    key: (version) => version.version,
    columns: [
      { heading: "Version", kind: "title", cell: nameCell },
      { heading: "State", kind: "state", cell: (version) => roleBadge(page, plugin, version) },
      { heading: "Runs", kind: "text", cell: (version) => runsCell(plugin, version) },
      { heading: "Uploaded", kind: "time", cell: uploadCell },
      !plugin.pinned && { heading: "Actions", kind: "actions", cell: buttons },
    ],
  });
}

/**
 * A version that serves is green only once it has been seen to succeed, and while no breaker keeps
 * tasks from it.
 * @param {Page} page
 * @param {Plugin} plugin
 * @param {Version} version
 */
function roleBadge({ overview }, { canary, routes }, { role, recent, failing }) {
  if (role !== "active" && role !== "canary") return role && tag(capitalize(role));
  const name = role === "active" ? "Active" : `Canary, ${canary?.percent}%`;
  if (failing) return badge("critical", `${name}, failing`);
  const breakers = overview.data?.problems.filter(({ kind }) => kind === "breaker") ?? [];
  const isHeld = breakers.some((open) =>
    routes.some((route) => route.queue === open.queue && route.name === open.route),
  );
  if (isHeld) return badge("warning", `${name}, breaker open`);
  if (!recent || recent.runs === 0) return badge("neutral", name);
  return badge(recent.failures < recent.runs ? "good" : "warning", name);
}

/** @param {Runs} runs */
const failures = ({ runs, failures }) => `${formatNumber(failures)} of ${plural(runs, "run")} failed`;

/**
 * @param {Plugin} plugin
 * @param {Version} version
 */
function runsCell({ canary }, { role, recent, failing }) {
  const isServing = role === "active" || role === "canary";
  if (!recent) return isServing && unknown();
  if (recent.runs === 0 && !isServing) return null;
  const comparison = canary && `As a canary, ${failures(canary)}. Of the active version, ${failures(canary.active)}.`;
  return [
    `${recent.runs === 0 ? "No runs" : failures(recent)} in the last 15 minutes`,
    failing && subline("Most of its latest runs have failed."),
    role === "canary" && subline(comparison),
  ];
}

/**
 * @param {Page} page
 * @param {Plugin} plugin
 */
export function activeVersionLine(page, plugin) {
  const serving = plugin.versions.filter(({ role }) => role === "active" || role === "canary");
  return serving.map((version) =>
    h(
      "div.row",
      { key: version.version },
      h("strong", capitalize(version.name)),
      roleBadge(page, plugin, version),
      h("div.quiet", runsCell(plugin, version)),
    ),
  );
}

/** @param {Plugin} plugin */
export function releaseList({ releases }) {
  /** @param {Release} release */
  const item = ({ at, by, summary, action }) =>
    h("li", { key: `${at} ${action}` }, h("p", capitalize(summary)), h("p.subline", `by ${by} at `, timeOfDay(at)));
  const earlier = releases.slice(LATEST_RELEASE_COUNT);
  return section(
    "Releases",
    releases.length === 0 && h("p.quiet", "Nothing has been promoted or rolled back."),
    h("ol.releases", releases.slice(0, LATEST_RELEASE_COUNT).map(item)),
    earlier.length > 0 && disclosure(plural(earlier.length, "earlier release"), h("ol.releases", earlier.map(item))),
  );
}
