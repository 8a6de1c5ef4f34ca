// The Redrives tab, which shows the progress of the jobs that send dead letters back.

import * as api from "./api.js";
import { reportOutcome } from "./dialog.js";
import { el, setContent } from "./dom.js";
import { capitalize, formatNumber } from "./format.js";
import { actionButton, emptyState, meter, statusLabel, table, timeAgo } from "./widgets.js";

/** @import { RedriveJob } from "./types.js" */
/** @import { Render } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["Started", "time"],
  ["By", "name"],
  ["State", "time"],
  ["Succeeded", "long"],
  ["Letters", "wrap"],
  ["", "time"],
];

/**
 * @param {string} queue
 * @param {boolean} mayCancel
 * @returns {Promise<Render>}
 */
export async function loadRedrives(queue, mayCancel) {
  const { redrives } = /** @type {{redrives: RedriveJob[]}} */ (await api.get(["dlq", queue, "redrives"]));
  return () => {
    const rows = redrives.map((job) => jobRow(queue, job, mayCancel));
    const ifEmpty = emptyState("No redrives", "Start one from a group, or from a search of the dead letters.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
  };
}

/**
 * @param {string} queue
 * @param {RedriveJob} job
 * @param {boolean} mayCancel
 * @returns {Row}
 */
function jobRow(queue, job, mayCancel) {
  return [
    timeAgo(job.startedAt),
    job.startedBy,
    job.state === "stopped" ? statusLabel("degraded", "Stopped") : capitalize(job.state),
    progressCell(job),
    [`${capitalize(job.selection)}, at ${job.rate}`, job.note].filter(Boolean).join(": "),
    mayCancel && job.state === "running" && actionButton(`cancel-${job.id}`, "Cancel", () => cancel(queue, job)),
  ];
}

/** @param {RedriveJob} job */
function progressCell({ succeeded, failed, skipped, total }) {
  const counts = `${formatNumber(succeeded)} of ${formatNumber(total)}, ${formatNumber(failed)} failed`;
  return el("div", {}, counts, meter((succeeded + failed + skipped) / total));
}

/**
 * @param {string} queue
 * @param {RedriveJob} job
 */
function cancel(queue, job) {
  return reportOutcome(api.post(["dlq", queue, "redrives", job.id, "cancel"], {}));
}
