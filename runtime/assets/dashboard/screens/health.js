// The host's components. An unhealthy one says what that means for messages, and what to do.

import * as paths from "../api/paths.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { capitalize } from "../lib/format.js";
import { badge, facts, link, panel, prose, screenHeader, timeAndAge } from "../widgets/basics.js";
import { loaded } from "../widgets/loaded.js";
import { table } from "../widgets/table.js";

/** @import { Component, Drift, Health, Status } from "../api/types/host.js" */
/** @import { Page } from "../app/page.js" */
/** @import { Tone } from "../widgets/basics.js" */

/** @type {Record<Status, {tone: Tone, rank: number}>} */
const STATUSES = {
  unhealthy: { tone: "critical", rank: 0 },
  degraded: { tone: "warning", rank: 1 },
  healthy: { tone: "good", rank: 2 },
};

/** @type {Record<string, string>} */
const COMPONENT_NAMES = { flow: "Flow of tasks", channels: "Alert channels", services: "Background services" };

/** @type {Record<string, string>} */
const COMPONENT_LINKS = { flow: href({}), plugins: href({ tab: "plugins" }), archive: href({ tab: "archive" }) };

/** @param {Page} page */
export function healthScreen(page) {
  const read = page.read(paths.health);
  const drift = read.data?.components.broker.drift ?? [];
  return [
    screenHeader("Health", "The components of the replica that answers, with the worst first."),
    panel({ id: "list" }, loaded(read, componentTable)),
    drift.length > 0 && panel({ title: "Queues that differ from the configuration" }, driftTable(drift)),
  ];
}

/** @param {Health} health */
function componentTable({ components }) {
  const { dlq, ...others } = components;
  const rows = [
    ...Object.entries(others).map(([name, component]) => ({
      ...component,
      name: COMPONENT_NAMES[name] ?? capitalize(name),
      href: COMPONENT_LINKS[name],
    })),
    ...dlq.queues.map((queue) => ({
      ...queue,
      name: `Dead letters of ${queue.workQueue}`,
      href: href({ queue: queue.workQueue, tab: "groups" }),
    })),
  ];
  return table({
    rows: rows.sort((first, second) => STATUSES[first.status].rank - STATUSES[second.status].rank),
    key: (row) => row.name,
    columns: [
      {
        heading: "Component",
        kind: "title",
        cell: (row) => h("strong", row.href ? link(row.href, row.name) : row.name),
      },
      { heading: "State", kind: "state", cell: ({ status }) => badge(STATUSES[status].tone, capitalize(status)) },
      { heading: "Detail", kind: "text", cell: detailCell },
    ],
  });
}

/** @param {Component} component */
function detailCell({ status, message, impact, advice, since }) {
  return h(
    "div.stack.tight",
    h("p", prose(message)),
    status !== "healthy" &&
      facts([
        ["Since", since && timeAndAge(since)],
        ["For messages", impact && prose(impact)],
        ["What to do", advice && prose(advice)],
      ]),
  );
}

/** @param {Drift[]} drift */
function driftTable(drift) {
  /** @param {Drift} row */
  const difference = ({ argument, actual, wanted }) => `${argument} is ${actual ?? "unset"}, not ${wanted ?? "unset"}`;
  return table({
    rows: drift,
    key: (row) => JSON.stringify([row.queue, row.argument]),
    columns: [
      { heading: "Queue", kind: "title", cell: (row) => h("strong", row.queue) },
      { heading: "Difference", kind: "text", cell: difference },
      { heading: "Risk", kind: "text", cell: (row) => prose(row.risk) },
      { heading: "Remedy", kind: "text", cell: (row) => prose(row.remedy) },
    ],
  });
}
