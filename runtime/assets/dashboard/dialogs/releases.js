// The actions that release a plugin: upload, trial, promote and roll back. The last two send the
// revision that they showed, so the host refuses them if the plugin has changed since.

import * as paths from "../api/paths.js";
import { notify } from "../app/notices.js";
import { h } from "../lib/dom.js";
import { capitalize, formatNumber, sentence } from "../lib/format.js";
import { callout, facts } from "../widgets/basics.js";
import { meter } from "../widgets/charts.js";
import { table } from "../widgets/table.js";
import { ask } from "./dialog.js";
import { choice, dropdown, field, input, textOf } from "./fields.js";

/** @import { Client } from "../api/client.js" */
/** @import { Plugin, Trial, Version } from "../api/types/plugins.js" */
/** @import { Page } from "../app/page.js" */

const MAX_LABEL_BYTES = 100;
const MAX_OFFERED_GROUPS = 50;

/**
 * @param {Plugin} plugin
 * @param {string | null} version
 */
const nameOf = (plugin, version) => plugin.versions.find((one) => one.version === version)?.name ?? "another version";

/** @param {Plugin} plugin A release's summary names the versions, where `message` gives their digests. */
export const latestChange = (plugin) => plugin.releases[0]?.summary ?? plugin.message;

/** @param {Plugin} plugin A rollback ends the canary if there is one, and otherwise the active version. */
const versionToEnd = (plugin) => plugin.canary?.version ?? plugin.active;

/**
 * @param {Page} page
 * @param {Plugin} plugin
 */
export function upload({ session }, plugin) {
  ask(session, {
    title: `Upload a version of ${plugin.name}`,
    form: () => ({
      body: [
        field("The plugin's .wasm file", input("file", { type: "file", accept: ".wasm", required: true })),
        field("Label", input("label", { maxlength: MAX_LABEL_BYTES }), "Without a label, the file's name is used."),
        h("p.quiet", "It serves only once it is promoted."),
      ],
      confirm: "Upload",
    }),
    send(client, values) {
      const file = /** @type {File} */ (values.get("file"));
      return client.post(paths.upload(plugin.name, textOf(values, "label") || fitLabel(file.name)), file);
    },
    done: (reply) => notify(session, "good", reply.message),
  });
}

/** @param {string} name */
function fitLabel(name) {
  const { read } = new TextEncoder().encodeInto(name, new Uint8Array(MAX_LABEL_BYTES));
  return name.slice(0, read);
}

/**
 * @param {Page} page
 * @param {Plugin} plugin
 * @param {Version} version
 */
export function trial({ session }, plugin, version) {
  const subject = `${version.name} of ${plugin.name}`;
  ask(session, {
    title: `Try ${subject}?`,
    prepare: (client) => groupOptions(client, plugin),
    form: (_values, groups) => ({
      body: [
        h("p", "It runs on up to 500 dead letters, the oldest first. Only GET and HEAD requests are really sent."),
        field("Only this failure group", dropdown("group", [["", "Every group"], ...groups])),
        field("Only letters with this text", input("search")),
        choice("Ignore the recordings, and read everything afresh", { type: "checkbox", name: "live" }),
      ],
      confirm: "Try",
    }),
    send: (client, values) =>
      client.post(paths.trial(plugin.name), {
        version: version.version,
        filter: paths.withoutBlanks({ search: textOf(values, "search"), group: textOf(values, "group") }),
        live: values.has("live"),
      }),
    done: (result) =>
      ask(session, { title: `Trial of ${subject}`, isWide: true, form: () => ({ body: trialReport(result) }) }),
  });
}

/**
 * Lists the failure groups of the plugin's queues. The same group in two queues is listed once.
 * @param {Client} client
 * @param {Plugin} plugin
 */
async function groupOptions(client, plugin) {
  const queues = [...new Set(plugin.routes.map(({ queue }) => queue))];
  const replies = await Promise.all(
    queues.map((queue) => client.get(paths.groups(queue, { limit: MAX_OFFERED_GROUPS }))),
  );
  const groups = replies.flatMap((reply) => reply.groups).filter((group) => [null, plugin.name].includes(group.plugin));
  return [...new Map(groups.map(({ id, name }) => [id, name]))];
}

/** @param {Trial} result */
function trialReport(result) {
  const isClean = result.tried > 0 && result.wouldSucceed === result.tried && !result.incomplete;
  return [
    callout(isClean ? "good" : "warning", sentence(result.message)),
    meter(result.tried, [
      ["good", result.wouldSucceed],
      ["critical", result.wouldFail],
      ["neutral", result.inconclusive],
    ]),
    result.groups.length > 0 &&
      table({
        rows: result.groups,
        key: (group) => JSON.stringify(group),
        columns: [
          { heading: "Would not succeed", kind: "text", cell: (group) => group.pattern },
          { heading: "Category", kind: "name", cell: (group) => group.category ?? "inconclusive" },
          { heading: "Answers", kind: "name", cell: (group) => group.source },
          { heading: "Letters", kind: "number", cell: (group) => formatNumber(group.count) },
        ],
      }),
    h("p.quiet", "Nothing has changed. A version serves only once it is promoted."),
  ];
}

/** @param {Version | undefined} version This is the version that is about to serve. */
function failureWarning(version) {
  return version?.failing && callout("warning", `Most of the latest runs of ${version.name} have failed.`);
}

/** @param {Plugin} plugin */
function presentState(plugin) {
  const { canary } = plugin;
  return facts([
    ["Active now", capitalize(nameOf(plugin, plugin.active))],
    ["Canary now", canary && `${nameOf(plugin, canary.version)}, with ${canary.percent}%`],
    ["Latest change", sentence(latestChange(plugin))],
  ]);
}

/**
 * @param {Page} page
 * @param {Plugin} plugin
 * @param {Version} version
 */
export function promote({ session }, { name }, version) {
  const defaultValue = version.role === "canary" ? "100" : "10";
  ask(session, {
    title: `Promote ${version.name} of ${name}?`,
    prepare: (client) => client.get(paths.plugin(name)),
    form(values, plugin) {
      const percent = Number(values.get("percent") ?? defaultValue);
      const share = percent < 100 ? `to ${percent}% as a canary` : "to 100%";
      const current = plugin.versions.find((one) => one.version === version.version);
      const hasLostCanary = version.role === "canary" && current?.role !== "canary" && current?.role !== "active";
      return {
        body: [
          presentState(plugin),
          failureWarning(current),
          hasLostCanary && callout("critical", "This version is no longer the canary. Promoting it brings it back."),
          field(
            "Percentage of messages",
            input("percent", { type: "number", defaultValue, min: 1, max: 100, required: true }),
            "Under 100 it is a canary, and is rolled back if it fails more than the active version.",
          ),
        ],
        confirm: `Promote ${share}${hasLostCanary ? " anyway" : ""}`,
        isDangerous: hasLostCanary,
      };
    },
    send(client, values, { revision }) {
      const percent = Number(values.get("percent"));
      const canaryPercent = percent < 100 ? percent : null;
      return client.post(paths.release(name, "promote"), { version: version.version, canaryPercent, revision });
    },
    done: (plugin) => notify(session, "good", latestChange(plugin)),
  });
}

/**
 * @param {Page} page
 * @param {Plugin} shown
 */
export function rollBack({ session }, shown) {
  const version = versionToEnd(shown);
  const ending = nameOf(shown, version);
  ask(session, {
    title: `Roll back ${ending} of ${shown.name}?`,
    prepare: (client) => client.get(paths.plugin(shown.name)),
    form(_values, plugin) {
      if (versionToEnd(plugin) !== version || !plugin.rollbackTo) {
        return { title: `A rollback would no longer end ${ending}`, body: presentState(plugin) };
      }
      const successor = h("strong", nameOf(plugin, plugin.rollbackTo));
      return {
        body: [
          h("p", "After this, ", successor, " will serve every message."),
          failureWarning(plugin.versions.find((one) => one.version === plugin.rollbackTo)),
          presentState(plugin),
        ],
        confirm: "Roll back",
      };
    },
    send: (client, _values, { revision }) => client.post(paths.release(shown.name, "rollback"), { version, revision }),
    done: (plugin) => notify(session, "good", latestChange(plugin)),
  });
}
