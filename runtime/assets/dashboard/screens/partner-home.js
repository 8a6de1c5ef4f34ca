// What a partner's first screen has below its problems: its traffic, holds, failures and plugins.

import * as paths from "../api/paths.js";
import { figuresOf } from "../app/page.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { link, panel } from "../widgets/basics.js";
import { pluginHref } from "../widgets/links.js";
import { loaded } from "../widgets/loaded.js";
import { trafficPanel } from "../widgets/traffic.js";
import { topGroupsPanel } from "./groups.js";
import { waitingPanel } from "./holds.js";
import { activeVersionLine, releaseList } from "./plugins.js";
import { pluginSetup } from "./plugin-setup.js";

/** @import { Plugin } from "../api/types/plugins.js" */
/** @import { Page, QueuePage } from "../app/page.js" */

/** @param {Page} page */
export function partnerPanels(page) {
  const plugins = page.read(paths.plugins);
  // A replica without the worker has no plugins to tell of, and that is no fault.
  const hasPlugins = plugins.data?.plugins.length !== 0 && plugins.error?.code !== "no_worker";
  const pluginPanels = loaded(plugins, (reply) => reply.plugins.map((plugin) => pluginPanel(page, plugin)));
  return [
    page.queues.map((queue) => h("div.stack", { key: queue.name }, queuePanels({ ...page, queue }))),
    hasPlugins && (plugins.data ? pluginPanels : panel({ title: "Your plugins" }, pluginPanels)),
  ];
}

/** @param {QueuePage} page */
function queuePanels(page) {
  const { name } = page.queue;
  const figures = figuresOf(page, name);
  const mayBeWaiting = [figures?.held, figures?.retrying, figures?.scheduled].some((count) => count !== 0);
  return [
    trafficPanel(page, name, `Your traffic on ${name}`),
    mayBeWaiting && waitingPanel(page, `Waiting on ${name}`, link(href({ queue: name, tab: "holds" }), "All holds")),
    figures?.letters !== 0 && topGroupsPanel(page, `Failures on ${name}`),
  ];
}

/**
 * @param {Page} page
 * @param {Plugin} plugin
 */
function pluginPanel(page, plugin) {
  return panel(
    {
      key: `plugin ${plugin.name}`,
      title: `Your plugin ${plugin.name}`,
      actions: link(pluginHref(plugin.name), "All versions"),
    },
    h("div.panel-body", activeVersionLine(page, plugin)),
    h("div.panel-body.columns", pluginSetup(plugin), releaseList(plugin)),
  );
}
