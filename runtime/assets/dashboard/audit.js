// The Audit tab, which lists who has changed what.

import * as api from "./api.js";
import { setContent } from "./dom.js";
import { formatNumber } from "./format.js";
import { pageQuery, showPager } from "./paging.js";
import { emptyState, table, timeAgo } from "./widgets.js";

/** @import { AuditEntry } from "./types.js" */
/** @import { Render, View } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["When", "time"],
  ["Who", "name"],
  ["What", "name"],
  ["Queue", "long"],
  ["Count", "number"],
  ["Detail"],
];

/**
 * @param {View} view
 * @returns {Promise<Render>}
 */
export async function loadAudit(view) {
  const { entries } = await api.getAudit(pageQuery(view));
  return () => {
    const rows = entries.map(auditRow);
    const ifEmpty = emptyState("No changes", "Every retry, archive and purge is recorded here.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
    showPager(view, rows.length);
  };
}

/**
 * @param {AuditEntry} entry
 * @returns {Row}
 */
function auditRow(entry) {
  return [timeAgo(entry.at), entry.actor, entry.action, entry.queue, formatNumber(entry.count), entry.detail];
}
