// The Plugins tab, where a plugin's versions are uploaded, tried, promoted and rolled back.

import * as api from "./api.js";
import { askToConfirm, reportOutcome, showMessage, waitForReply } from "./dialog.js";
import { el, setContent } from "./dom.js";
import { capitalize, formatNumber } from "./format.js";
import { actionButton, emptyState, formField, note, statusLabel, table, timeAgo } from "./widgets.js";

/** @import { Plugin, PluginVersion, RunCounts, TrialResult } from "./types.js" */
/** @import { Render } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["Plugin, version", "long"],
  ["Owner, uploader", "name"],
  ["State", "name"],
  ["Detail", "wrap"],
  ["", "long"],
];

/** @param {string} version */
const shortVersion = (version) => version.slice(0, 12);

/**
 * @param {boolean} mayRelease
 * @returns {Promise<Render>}
 */
export async function loadPlugins(mayRelease) {
  const { plugins } = /** @type {{plugins: Plugin[]}} */ (await api.get(["plugins"]));
  return () => {
    const rows = [];
    for (const plugin of plugins) {
      const hasButtons = mayRelease && !plugin.pinned;
      rows.push(pluginRow(plugin, hasButtons));
      for (const version of plugin.versions) rows.push(versionRow(plugin, version, hasButtons));
    }
    const ifEmpty = emptyState("No plugins", "A partner sees those that it owns.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
  };
}

/**
 * @param {Plugin} plugin
 * @param {boolean} hasButtons
 * @returns {Row}
 */
function pluginRow(plugin, hasButtons) {
  return [
    el("b", {}, plugin.name),
    plugin.owner,
    plugin.pinned && "Pinned",
    capitalize(plugin.message),
    hasButtons && pluginButtons(plugin),
  ];
}

/** @param {Plugin} plugin */
function pluginButtons({ name, versions }) {
  const toRollBack = versionToRollBack(versions);
  return el(
    "div",
    { className: "buttons" },
    actionButton(`upload-${name}`, "Upload…", () => upload(name)),
    toRollBack && actionButton(`back-${name}`, "Roll back", () => rollBack(name, toRollBack.version)),
  );
}

/**
 * Returns the version that a rollback would take out of service. That is the canary if there is
 * one. Otherwise it is the active version, provided that a previous version can take its place.
 * @param {PluginVersion[]} versions
 */
function versionToRollBack(versions) {
  const canary = versions.find(({ role }) => role === "canary");
  if (canary) return canary;
  const hasPrevious = versions.some(({ role }) => role === "previous");
  return hasPrevious ? versions.find(({ role }) => role === "active") : undefined;
}

/**
 * @param {Plugin} plugin
 * @param {PluginVersion} version
 * @param {boolean} hasButtons
 * @returns {Row}
 */
function versionRow(plugin, version, hasButtons) {
  return [
    el("code", { className: "quiet" }, shortVersion(version.version)),
    version.uploadedBy,
    versionState(plugin, version),
    versionDetail(plugin, version),
    hasButtons && versionButtons(plugin, version),
  ];
}

/**
 * @param {Plugin} plugin
 * @param {PluginVersion} version
 */
function versionState({ canary }, { role }) {
  if (role === "active") return statusLabel("healthy", "Active");
  if (role === "canary") return statusLabel("degraded", `Canary, ${canary?.percent}%`);
  return capitalize(role ?? "");
}

/**
 * Compares a canary with the active version. For any other version, this shows the time of upload.
 * @param {Plugin} plugin
 * @param {PluginVersion} version
 */
function versionDetail({ canary }, { role, uploadedAt }) {
  if (canary && role === "canary") {
    return `It has failed ${formatFailures(canary)} runs, and the active version ${formatFailures(canary.active)}`;
  }
  return uploadedAt && timeAgo(uploadedAt);
}

/** @param {RunCounts} counts */
const formatFailures = ({ failures, runs }) => `${formatNumber(failures)} of ${formatNumber(runs)}`;

/**
 * @param {Plugin} plugin
 * @param {PluginVersion} version
 */
function versionButtons({ name }, { version, role }) {
  return el(
    "div",
    { className: "buttons" },
    actionButton(`trial-${name}-${version}`, "Trial", () => runTrial(name, version)),
    role !== "active" &&
      actionButton(`promote-${name}-${version}-${role}`, "Promote…", () => promote(name, version, role)),
  );
}

/**
 * Asks the user for a .wasm file, and uploads it as a new version.
 * @param {string} plugin
 */
async function upload(plugin) {
  const fileInput = el("input", { type: "file", accept: ".wasm", required: true });
  const body = [formField("The plugin's .wasm file", fileInput), note("It serves only once it is promoted.")];
  const confirmed = await askToConfirm(`Upload a version of ${plugin}`, body, { label: "Upload" });
  const file = fileInput.files?.[0];
  if (confirmed && file) await reportOutcome(api.post(["plugins", plugin, "versions"], file));
}

/**
 * Tries a version on dead letters, and shows how it would handle them.
 * @param {string} plugin
 * @param {string} version
 */
async function runTrial(plugin, version) {
  const searchInput = el("input");
  const groupInput = el("input");
  const body = [
    el("p", {}, "It runs on up to 500 dead letters, the oldest first. Only GET and HEAD requests have any effect."),
    formField("Only letters with this text", searchInput),
    formField("Only the failure group with this id", groupInput),
  ];
  const confirmed = await askToConfirm(`Try ${shortVersion(version)} of ${plugin}?`, body, { label: "Try" });
  if (!confirmed) return;

  const filter = { search: searchInput.value || null, group: groupInput.value.trim() || null };
  const request = /** @type {Promise<TrialResult>} */ (api.post(["plugins", plugin, "trial"], { version, filter }));
  const result = await waitForReply(request);
  if (!result) return;

  const rows = result.groups.map(({ count, category, pattern }) => [
    formatNumber(count),
    category ?? "inconclusive",
    pattern,
  ]);
  await showMessage(capitalize(result.message), [
    rows.length > 0 && table([["Letters"], ["Category"], ["Reason"]], rows),
    note("Nothing has changed."),
  ]);
}

/**
 * Asks the user what percentage of messages a version should get, and promotes the version.
 * @param {string} plugin
 * @param {string} version
 * @param {string | null} currentRole
 */
async function promote(plugin, version, currentRole) {
  const percentInput = el("input", {
    type: "number",
    value: currentRole === "canary" ? "100" : "10",
    min: "1",
    max: "100",
    required: true,
  });
  const body = [
    formField("Percentage of messages", percentInput),
    note("Under 100 it is a canary, and is rolled back if it fails more than the active version."),
  ];
  const confirmed = await askToConfirm(`Promote ${shortVersion(version)} of ${plugin}?`, body, { label: "Promote" });
  if (!confirmed) return;

  const percent = percentInput.valueAsNumber;
  const canaryPercent = percent < 100 ? percent : null;
  await reportOutcome(api.post(["plugins", plugin, "promote"], { version, canaryPercent }));
}

/**
 * @param {string} plugin
 * @param {string} version This is the version to take out of service.
 */
async function rollBack(plugin, version) {
  const confirmed = await askToConfirm(`Roll back ${shortVersion(version)} of ${plugin}?`, [], { label: "Roll back" });
  if (confirmed) await reportOutcome(api.post(["plugins", plugin, "rollback"], { version }));
}
