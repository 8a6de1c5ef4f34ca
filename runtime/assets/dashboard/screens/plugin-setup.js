// What the configuration gives a plugin: its routes, grants, limits, and the names of its settings.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { formatBytes, formatDuration, formatNumber, plural } from "../lib/format.js";
import { facts, link, section } from "../widgets/basics.js";

/** @import { Plugin } from "../api/types/plugins.js" */
/** @import { Child } from "../lib/dom.js" */

/** @type {Record<string, string>} */
const CAPABILITY_NAMES = {
  http: "HTTP requests",
  files: "Files",
  kv: "Keys and values",
  sql: "Databases",
  publish: "Publishing",
  reply: "Replies",
  mail: "Mail",
};

/** @param {string[]} names */
const codeList = (names) => names.map((name) => h("div", h("code", name)));

/** @param {Plugin} plugin */
export function pluginSetup({ grants, limits, settingNames, secretNames, routes }) {
  /** @type {[string, Child][]} */
  const granted = grants.map(({ capability, allows }) => [
    CAPABILITY_NAMES[capability] ?? capability,
    allows.length > 0 ? codeList(allows) : "Allowed",
  ]);
  const handled = routes.map(({ queue, name, taskType }) =>
    h(
      "div",
      link(href({ queue, tab: "tasks", route: name }), taskType === "*" ? "Any task type" : taskType),
      ` on ${queue}`,
    ),
  );
  return [
    section("Grants", granted.length > 0 ? facts(granted) : h("p.quiet", "It may reach nothing outside itself.")),
    section(
      "Limits and settings",
      facts([
        ["Time for a run", formatDuration(limits.timeoutMs)],
        ["Memory", formatBytes(limits.memoryBytes)],
        ["Runs at once", formatNumber(limits.concurrency)],
        ["An instance serves", plural(limits.reuse, "run")],
        ["Settings", settingNames.length > 0 ? codeList(settingNames) : "None"],
        ["Secrets", secretNames.length > 0 ? codeList(secretNames) : "None"],
        ["Handles", handled.length > 0 && handled],
      ]),
    ),
  ];
}
