// Links to the things that a screen can name.

import * as paths from "../api/paths.js";
import { NO_DETAIL, currentAddress, href } from "../lib/address.js";
import { shortDigest } from "../lib/format.js";
import { link } from "./basics.js";

/** @import { Page } from "../app/page.js" */
/** @import { Fields } from "../lib/address.js" */

const VERSION_NAMES_INTERVAL_MS = 60_000;

/**
 * The drawer opens over the current screen if that is about the same queue, and otherwise over `tab`.
 * @param {string} queue
 * @param {string} tab
 * @param {Fields} detail
 */
function detailHref(queue, tab, detail) {
  const address = currentAddress();
  return href(address.queue === queue ? { ...address, ...NO_DETAIL, ...detail } : { queue, tab, ...detail });
}

/** @type {(queue: string, letter: string) => string} */
export const letterHref = (queue, letter) => detailHref(queue, "", { letter });

/** @type {(queue: string, task: string, partner: string | null) => string} */
export const taskHref = (queue, task, taskPartner) => detailHref(queue, "tasks", { task, taskPartner });

/** @type {(queue: string, tracker: string) => string} */
export const trackerHref = (queue, tracker) => detailHref(queue, "trackers", { tracker });

/** @type {(file: string) => string} */
export const fileHref = (file) => href({ ...currentAddress(), ...NO_DETAIL, file });

/** @type {(plugin: string | null) => string} */
export const pluginHref = (plugin) => href({ tab: "plugins", plugin });

/** @type {(queue: string) => string} */
export const queueHref = (queue) => href({ queue, tab: "summary" });

/**
 * Names the version of a plugin that has this digest, as a link if the caller may see the plugin.
 * Only a version that the host no longer keeps is shown by its digest.
 * @param {Page} page
 * @param {string | null} name
 * @param {string | null} digest
 */
export function versionLink(page, name, digest) {
  if (!name) return null;
  const plugins = page.read(paths.plugins, { intervalMs: VERSION_NAMES_INTERVAL_MS }).data?.plugins;
  const plugin = plugins?.find((candidate) => candidate.name === name);
  if (!plugin) return name;
  if (!digest) return link(pluginHref(name), name);

  // The same file can be both configured and uploaded.
  const matching = plugin.versions.filter(({ sha256 }) => sha256.startsWith(digest));
  const version = matching.find(({ role }) => role === "active") ?? matching[0];
  return link(pluginHref(name), `${name}, ${version?.name ?? `version ${shortDigest(digest)}`}`);
}
