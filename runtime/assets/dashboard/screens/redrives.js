// The jobs that send dead letters back, and what came of each letter.

import * as paths from "../api/paths.js";
import { cancelRedrive } from "../dialogs/bulk.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize, formatNumber, sentence } from "../lib/format.js";
import { actionButton, badge, link, panel, screenHeader, timeAgo } from "../widgets/basics.js";
import { meter } from "../widgets/charts.js";
import { commonQuery, filterBar } from "../widgets/filters.js";
import { loaded } from "../widgets/loaded.js";
import { emptyList } from "../widgets/paging.js";
import { subline, table } from "../widgets/table.js";

/** @import { Redrive } from "../api/types/letters.js" */
/** @import { QueuePage } from "../app/page.js" */
/** @import { Tone } from "../widgets/basics.js" */

const INTERVAL_MS = 1000;

/** @type {Record<string, [Tone, string]>} */
const OUTCOMES = {
  running: ["notice", "Running"],
  succeeded: ["good", "Succeeded"],
  "partly-failed": ["warning", "Partly failed"],
  failed: ["critical", "Failed"],
  "nothing-sent": ["neutral", "Nothing sent"],
  stopped: ["critical", "Stopped"],
  cancelled: ["neutral", "Cancelled"],
};

/** @param {QueuePage} page */
export function redrivesScreen(page) {
  const { address, queue } = page;
  const read = page.read(paths.redrives(queue.name, commonQuery(address)), { intervalMs: INTERVAL_MS });
  const howToStart = ["Start one from a ", link(href({ queue: queue.name, tab: "groups" }), "failure group"), "."];
  return [
    screenHeader("Redrives", `The jobs that send the dead letters of ${queue.name} back at a safe pace.`),
    filterBar(page, { hasLabels: false }),
    panel(
      { id: "list" },
      loaded(read, ({ redrives }) =>
        redrives.length > 0 ? jobTable(page, redrives) : emptyList(address, "redrive", howToStart),
      ),
    ),
  ];
}

/**
 * @param {QueuePage} page
 * @param {Redrive[]} jobs
 */
function jobTable(page, jobs) {
  /** @param {Redrive} job */
  const stopButton = (job) => job.outcome === "running" && actionButton(page, "Stop…", () => cancelRedrive(page, job));
  return table({
    rows: jobs,
    key: (job) => job.id,
    columns: [
      { heading: "Letters", kind: "text", cell: selectionCell },
      { heading: "Result", kind: "state", cell: outcomeBadge },
      { heading: "Progress", kind: "text", cell: (job) => progressCell(page, job) },
      { heading: "Started", kind: "time", cell: (job) => [timeAgo(job.startedAt), subline(`by ${job.startedBy}`)] },
      jobs.some(stopButton) && { heading: "Actions", kind: "actions", cell: stopButton },
    ],
  });
}

/** @param {Redrive} job */
function selectionCell({ selection, about, rate }) {
  const subjects = about.map(({ taskType, partner }) => [taskType, partner].filter(Boolean).join(" of "));
  const covered = subjects.filter(Boolean).join(", ");
  return [h("strong", capitalize(selection)), subline([covered, `at up to ${rate}`].filter(Boolean).join(" · "))];
}

/** @param {Redrive} job A running job has a note only while something holds it up. */
function outcomeBadge({ outcome, note }) {
  if (outcome === "running" && note) return badge("warning", "Waiting");
  const [tone, label] = OUTCOMES[outcome] ?? ["neutral", capitalize(outcome)];
  return badge(tone, label);
}

/**
 * @param {QueuePage} page
 * @param {Redrive} job
 */
function progressCell({ queue }, job) {
  const { total, succeeded, failed, skipped, underWay, pending } = job;
  /** @type {[number, string][]} */
  const others = [
    [failed, "failed again"],
    [skipped, "skipped"],
    [underWay, "under way"],
    [pending, job.outcome === "running" ? "to send" : "not sent"],
  ];
  const counts = others.filter(([count]) => count > 0).map(([count, words]) => `${formatNumber(count)} ${words}`);
  const tasksHref = href({ queue: queue.name, tab: "tasks", partner: job.partner, since: job.startedAt });
  return h(
    "div.stack.tight",
    h("p", [`${formatNumber(succeeded)} of ${formatNumber(total)} succeeded`, ...counts].join(", ")),
    meter(total, [
      ["good", succeeded],
      ["critical", failed],
      ["neutral", skipped],
    ]),
    job.note && h("p", sentence(job.note)),
    skipped > 0 && h("p.quiet", "A skipped letter had left the queue, or was too large to send."),
    failed > 0 && h("p", link(tasksHref, "See the tasks since it started")),
  );
}
