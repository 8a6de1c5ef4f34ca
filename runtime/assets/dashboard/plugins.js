// Each plugin's versions: uploading, trying, promoting and rolling back.

import * as api from "./api.js";
import { ask, button, field, perform, tell } from "./dialog.js";
import { el, empty, fill, status, table } from "./dom.js";
import { number, sentence } from "./format.js";
import { when } from "./tables.js";

/**
 * @typedef {{runs: number, failures: number}} Runs
 * @typedef {{version: string, role: string | null, uploadedBy: string | null, uploadedAt: string | null}} Version
 * @typedef {{name: string, owner: string | null, pinned: boolean, message: string, versions: Version[],
 *   canary: (Runs & {percent: number, active: Runs}) | null}} Plugin
 * @typedef {{message: string, groups: {count: number, category: string | null, pattern: string}[]}} Trial
 */

/** @param {string} plugin */
async function upload(plugin) {
  const file = el("input", { type: "file", accept: ".wasm", required: true });
  const body = [
    field("The plugin's .wasm file", file),
    el("p", { className: "quiet" }, "It serves only once it is promoted."),
  ];
  if ((await ask(`Upload a version of ${plugin}`, body, { label: "Upload" })) && file.files?.[0])
    await tell(api.post(["plugins", plugin, "versions"], file.files[0]));
}

/**
 * @param {string} plugin
 * @param {string} version
 */
async function trial(plugin, version) {
  const [search, group] = [el("input", {}), el("input", {})];
  const body = [
    el("p", {}, "It runs on up to 500 dead letters, the oldest first. Only GET and HEAD requests have any effect."),
    field("Only letters with this text", search),
    field("Only the failure group with this id", group),
  ];
  if (!(await ask(`Try ${version.slice(0, 12)} of ${plugin}?`, body, { label: "Try" }))) return;
  const filter = { search: search.value || null, group: group.value.trim() || null };
  const found = await perform(
    /** @type {Promise<Trial>} */ (api.post(["plugins", plugin, "trial"], { version, filter })),
  );
  if (!found) return;
  const rows = found.groups.map(({ count, category, pattern }) => ({
    cells: [number(count), category ?? "inconclusive", pattern],
  }));
  await ask(sentence(found.message), [
    rows.length > 0 && table([["Letters"], ["Category"], ["Reason"]], rows),
    el("p", { className: "quiet" }, "Nothing has changed."),
  ]);
}

/**
 * @param {string} plugin
 * @param {Version} version
 */
async function promote(plugin, { version, role }) {
  const share = el("input", {
    type: "number",
    value: role === "canary" ? "100" : "10",
    min: "1",
    max: "100",
    required: true,
  });
  const body = [
    field("Percentage of messages", share),
    el(
      "p",
      { className: "quiet" },
      "Under 100 it is a canary, and is rolled back if it fails more than the active version.",
    ),
  ];
  if (await ask(`Promote ${version.slice(0, 12)} of ${plugin}?`, body, { label: "Promote" }))
    await tell(
      api.post(["plugins", plugin, "promote"], {
        version,
        canaryPercent: share.valueAsNumber < 100 ? share.valueAsNumber : null,
      }),
    );
}

/**
 * @param {string} plugin
 * @param {string} version The one to end
 */
async function rollBack(plugin, version) {
  if (await ask(`Roll back ${version.slice(0, 12)} of ${plugin}?`, [], { label: "Roll back" }))
    await tell(api.post(["plugins", plugin, "rollback"], { version }));
}

/**
 * @param {Plugin} plugin
 * @param {boolean} mayRelease
 */
function rows({ name, owner, pinned, message, versions, canary }, mayRelease) {
  const failed = (/** @type {Runs} */ { failures, runs }) => `${number(failures)} of ${number(runs)}`;
  const inRole = (/** @type {string} */ wanted) => versions.find(({ role }) => role === wanted);
  const ending = inRole("canary") ?? (inRole("previous") && inRole("active"));
  const buttons = (/** @type {(HTMLElement | false)[]} */ ...all) =>
    mayRelease && !pinned && el("div", { className: "buttons" }, ...all);
  const head = [
    el("b", {}, name),
    owner,
    pinned && "Pinned",
    sentence(message),
    buttons(
      button(`upload-${name}`, "Upload…", () => upload(name)),
      !!ending && button(`back-${name}`, "Roll back", () => rollBack(name, ending.version)),
    ),
  ];
  const row = (/** @type {Version} */ one) => [
    el("code", { className: "quiet" }, one.version.slice(0, 12)),
    one.uploadedBy,
    one.role === "active"
      ? status("healthy", "Active")
      : one.role === "canary"
        ? status("degraded", `Canary, ${canary?.percent}%`)
        : sentence(one.role ?? ""),
    canary && one.role === "canary"
      ? `It has failed ${failed(canary)} runs, and the active version ${failed(canary.active)}`
      : one.uploadedAt && when(one.uploadedAt),
    buttons(
      button(`trial-${name}-${one.version}`, "Trial", () => trial(name, one.version)),
      one.role !== "active" &&
        button(`promote-${name}-${one.version}-${one.role}`, "Promote…", () => promote(name, one)),
    ),
  ];
  return [head, ...versions.map(row)].map((cells) => ({ cells }));
}

/** @param {boolean} mayRelease */
export async function loadPlugins(mayRelease) {
  const { plugins } = /** @type {{plugins: Plugin[]}} */ (await api.read(["plugins"]));
  return () =>
    fill(
      "list",
      plugins.length === 0
        ? empty("No plugins", "A partner sees those that it owns.")
        : table(
            [
              ["Plugin, version", "long"],
              ["Owner, uploader", "name"],
              ["State", "name"],
              ["Detail", "wrap"],
              ["", "long"],
            ],
            plugins.flatMap((plugin) => rows(plugin, mayRelease)),
          ),
    );
}
