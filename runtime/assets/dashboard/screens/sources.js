// The Kafka sources and the schedules that feed a queue.

import * as paths from "../api/paths.js";
import { h } from "../lib/dom.js";
import { formatDateTime, formatNumber, sentence } from "../lib/format.js";
import { badge, count, emptyState, panel, screenHeader, timeDue } from "../widgets/basics.js";
import { loaded } from "../widgets/loaded.js";
import { subline, table } from "../widgets/table.js";

/** @import { Schedule, Source, Sources } from "../api/types/host.js" */
/** @import { QueuePage } from "../app/page.js" */

/** @param {QueuePage} page */
export function sourcesScreen(page) {
  const queue = page.queue.name;
  return [
    screenHeader("Sources", `The Kafka sources and the schedules that feed ${queue}.`),
    panel(
      { id: "list" },
      loaded(page.read(paths.sources), (reply) => tables(queue, reply)),
    ),
  ];
}

/**
 * @param {string} queue
 * @param {Sources} reply
 */
function tables(queue, reply) {
  const sources = reply.sources.filter((source) => source.queue === queue);
  const schedules = reply.schedules.filter((schedule) => schedule.queue === queue);
  if (sources.length + schedules.length === 0) return emptyState("No source and no schedule feeds this queue");
  return [sources.length > 0 && sourceTable(sources), schedules.length > 0 && scheduleTable(schedules)];
}

/** @param {{problems: string[]}} feed */
const stateCell = ({ problems }) => (problems.length > 0 ? badge("warning", "Degraded") : badge("good", "Healthy"));

/** @param {string[]} problems */
const problemLines = (problems) => problems.map((problem) => h("p", h("strong", sentence(problem))));

/** @param {Source[]} sources */
function sourceTable(sources) {
  return table({
    rows: sources,
    key: (source) => source.name,
    columns: [
      { heading: "Source", kind: "title", cell: (source) => h("strong", source.name) },
      { heading: "State", kind: "state", cell: stateCell },
      { heading: "Detail", kind: "text", cell: sourceDetail },
      { heading: "Lag", kind: "number", cell: (source) => count(source.lag) },
    ],
  });
}

/** @param {Source} source */
function sourceDetail({ topics, group, lag, partitions, assignedHere, problems }) {
  const share = lag !== null && ` This replica copies ${assignedHere} of ${partitions.length} partitions.`;
  const behind = partitions.filter((partition) => partition.lag > 0);
  return [
    problemLines(problems),
    h("p", `Reads ${topics.join(", ")} in the group ${group}.`, share),
    behind.map(({ partition, topic, offset, lag }) =>
      subline(`Partition ${partition} of ${topic}, at offset ${offset}, is ${formatNumber(lag)} behind`),
    ),
  ];
}

/** @param {Schedule[]} schedules */
function scheduleTable(schedules) {
  /** @param {Schedule} schedule */
  const detail = ({ cron, timeZone, nextAt, problems }) => [
    problemLines(problems),
    h("p", h("code", cron), ` in ${timeZone}`),
    subline(nextAt && `The next time is ${formatDateTime(nextAt)}`),
  ];
  return table({
    rows: schedules,
    key: (schedule) => schedule.name,
    columns: [
      { heading: "Schedule", kind: "title", cell: (schedule) => h("strong", schedule.name) },
      { heading: "State", kind: "state", cell: stateCell },
      { heading: "Detail", kind: "text", cell: detail },
      { heading: "Next", kind: "time", cell: (schedule) => timeDue(schedule.nextAt) },
    ],
  });
}
