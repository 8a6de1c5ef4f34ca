// The Keys tab, which lists the blocked keys of an ordered queue.

import * as api from "./api.js";
import { askToConfirm, reportOutcome } from "./dialog.js";
import { el, setContent } from "./dom.js";
import { formatNumber } from "./format.js";
import { pageQuery, showPager } from "./paging.js";
import { actionButton, emptyState, table, timeAgo } from "./widgets.js";

/** @import { BlockedKey } from "./types.js" */
/** @import { Render, View } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["Key", "long"],
  ["Partner", "name"],
  ["Tasks", "number"],
  ["Since", "time"],
  ["Why its first task waits", "wrap"],
  ["", "time"],
];

/**
 * @param {View} view
 * @param {boolean} mayRelease
 * @returns {Promise<Render>}
 */
export async function loadKeys(view, mayRelease) {
  const reply = await api.get(["queues", view.queue, "keys"], { ...pageQuery(view), key: view.q });
  const { keys, total } = /** @type {{keys: BlockedKey[], total: number}} */ (reply);
  return () => {
    const rows = keys.map((key) => keyRow(view.queue, key, mayRelease));
    const title = view.q ? "This key is not blocked" : "No key is blocked";
    const ifEmpty = emptyState(title, "A key is blocked while its first task waits for a retry or is held.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
    showPager(view, rows.length, total);
  };
}

/**
 * @param {string} queue
 * @param {BlockedKey} blocked
 * @param {boolean} mayRelease
 * @returns {Row}
 */
function keyRow(queue, blocked, mayRelease) {
  const buttonId = `release-${JSON.stringify([queue, blocked.partner, blocked.key, blocked.taskId])}`;
  return [
    blocked.key,
    blocked.partner,
    formatNumber(blocked.tasks),
    timeAgo(blocked.since),
    `Task ${blocked.taskId}, ${blocked.reason}`,
    mayRelease && actionButton(buttonId, "Release…", () => release(queue, blocked)),
  ];
}

/**
 * @param {string} queue
 * @param {BlockedKey} blocked
 */
async function release(queue, { key, partner, taskId }) {
  const effect = `Its later tasks go on in their order. Task ${taskId} keeps its attempts, and runs out of order.`;
  const confirmed = await askToConfirm(`Release ${key}?`, [el("p", {}, effect)], { label: "Release" });
  if (confirmed) await reportOutcome(api.post(["queues", queue, "keys", "release"], { key, partner, taskId }));
}
