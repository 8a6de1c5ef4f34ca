// Who has changed what.

import * as paths from "../api/paths.js";
import { h } from "../lib/dom.js";
import { capitalize } from "../lib/format.js";
import { disclosure, link, panel, screenHeader, timeOfDay } from "../widgets/basics.js";
import { commonQuery, filterBar, queueFilter } from "../widgets/filters.js";
import { queueHref } from "../widgets/links.js";
import { loaded } from "../widgets/loaded.js";
import { emptyList, pageQuery, pager } from "../widgets/paging.js";
import { table } from "../widgets/table.js";

/** @import { Audit, AuditEntry } from "../api/types/host.js" */
/** @import { Page } from "../app/page.js" */

/** @param {Page} page */
export function auditScreen(page) {
  const { address } = page;
  const query = { ...commonQuery(address), ...pageQuery(address), queue: address.queue, search: address.q.trim() };
  const read = page.read(paths.audit(query));
  return [
    screenHeader("Audit log", "Who has changed what, with the latest change first."),
    filterBar(page, { search: "Search the changes", hasLabels: false, extra: queueFilter(page) }),
    panel(
      { id: "list" },
      loaded(read, (reply) => entryList(page, reply)),
    ),
  ];
}

/**
 * @param {Page} page
 * @param {Audit} reply
 */
function entryList({ address }, { entries }) {
  if (entries.length === 0)
    return emptyList(address, "change", "Every retry, pause and release is recorded here.", { spansQueues: true });

  /** @param {AuditEntry} entry */
  const changeCell = ({ summary, detail }) => [
    h("strong", capitalize(summary)),
    detail && disclosure("Details", h("samp", detail)),
  ];
  /** @type {(entry: AuditEntry, field: "partner" | "taskType") => string} */
  const subjects = ({ about }, field) =>
    [...new Set(about.map((subject) => subject[field]))].filter(Boolean).join(", ");
  const rows = table({
    rows: entries,
    key: (entry) => JSON.stringify([entry.at, entry.action]),
    columns: [
      { heading: "Change", kind: "text", cell: changeCell },
      { heading: "By", kind: "name", cell: (entry) => entry.actor },
      { heading: "Queue", kind: "name", cell: ({ queue }) => queue && link(queueHref(queue), queue) },
      { heading: "Partner", kind: "name", cell: (entry) => subjects(entry, "partner") },
      { heading: "Task type", kind: "title", cell: (entry) => subjects(entry, "taskType") },
      { heading: "When", kind: "time", cell: (entry) => timeOfDay(entry.at) },
    ],
  });
  return [rows, pager(address, entries.length)];
}
