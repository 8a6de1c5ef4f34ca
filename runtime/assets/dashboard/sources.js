// The Sources tab, which shows the Kafka sources and the schedules that feed a queue.

import * as api from "./api.js";
import { setContent } from "./dom.js";
import { capitalize, formatDateTime, formatNumber } from "./format.js";
import { emptyState, statusLabel, table } from "./widgets.js";

/** @import { Schedule, Source } from "./types.js" */
/** @import { Render } from "./view.js" */
/** @import { Column, Row } from "./widgets.js" */

/** @type {Column[]} */
const COLUMNS = [
  ["Source", "long"],
  ["State", "name"],
  ["Lag", "number"],
  ["Detail", "wrap"],
];

/**
 * @param {string} queue
 * @returns {Promise<Render>}
 */
export async function loadSources(queue) {
  const reply = await api.get(["sources"]);
  const { sources, schedules } = /** @type {{sources: Source[], schedules: Schedule[]}} */ (reply);
  const rows = [
    ...sources.filter((source) => source.queue === queue).flatMap(sourceRows),
    ...schedules.filter((schedule) => schedule.queue === queue).map(scheduleRow),
  ];
  return () => {
    const ifEmpty = emptyState("No sources", "Kafka sources and schedules for this queue appear here.");
    setContent("list", rows.length > 0 ? table(COLUMNS, rows) : ifEmpty);
    setContent("pages");
  };
}

/**
 * Returns a row for the source, and one for each of its partitions that has records waiting.
 * @param {Source} source
 * @returns {Row[]}
 */
function sourceRows({ name, topics, group, lag, partitions, assignedHere, problems }) {
  const share = lag === null ? "" : `; this replica copies ${assignedHere} of ${partitions.length} partitions`;
  const summary = `${topics.join(", ")} in the group ${group}${share}`;
  const behind = partitions.filter((partition) => partition.lag > 0);
  return [
    [name, state(problems), lag === null ? "Unknown" : formatNumber(lag), detail(problems, summary)],
    ...behind.map((one) => [
      null,
      null,
      formatNumber(one.lag),
      `Partition ${one.partition} of ${one.topic}, at offset ${one.offset}`,
    ]),
  ];
}

/**
 * @param {Schedule} schedule
 * @returns {Row}
 */
function scheduleRow({ name, cron, timeZone, nextAt, problems }) {
  const next = nextAt === null ? "unknown" : formatDateTime(nextAt);
  return [name, state(problems), null, detail(problems, `${cron} in ${timeZone}; the next time is ${next}`)];
}

/** @param {string[]} problems */
function state(problems) {
  return problems.length > 0 ? statusLabel("degraded", "Degraded") : statusLabel("healthy", "Healthy");
}

/**
 * @param {string[]} problems
 * @param {string} summary
 */
const detail = (problems, summary) => [...problems.map(capitalize), summary].join(". ");
