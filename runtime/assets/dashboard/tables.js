// The tabs for trackers, the audit log, the plugins' log and health. Each fetches, and returns what shows the result.

import * as api from "./api.js";
import { el, empty, fill, status, table } from "./dom.js";
import { ago, exactly, number, sentence } from "./format.js";
import { href, paging, showPages } from "./view.js";

/** @import { View } from "./view.js" */

/** @param {string} time */
export const when = (time) => el("span", { title: exactly(time) }, ago(time));

/**
 * @param {View} view
 * @param {Promise<api.Stats | undefined>} stats
 */
export async function loadTrackers(view, stats) {
  const { trackers, total } = await api.trackers({
    ...paging(view),
    queue: view.queue,
    key: view.q,
    status: view.status,
  });
  const counts = Object.entries((await stats)?.trackers ?? {}).map(([name, count]) => [
    name,
    `${name} ${number(count)}`,
  ]);
  return () => {
    const rows = trackers.map((row) => ({
      cells: [
        row.key.join(", "),
        row.taskType,
        row.partner,
        row.stuck ? status("degraded", "stuck") : el("span", { className: "chip" }, row.status),
        when(row.updatedAt),
        row.attempts,
        row.lastError,
      ],
    }));
    fill(
      "list",
      rows.length === 0
        ? empty("No tracker matches", "A tracked route keeps one for each key.")
        : table(
            [
              ["Key", "long"],
              ["Task type", "long"],
              ["Partner", "name"],
              ["Status", "name"],
              ["Changed", "time"],
              ["Runs", "number optional"],
              ["Last error"],
            ],
            rows,
          ),
    );
    const chip = (/** @type {string[]} */ [name = "", label]) =>
      el(
        "a",
        {
          id: `status-${name}`,
          className: "chip",
          ariaCurrent: String(view.status === name),
          href: href({ status: view.status === name ? "" : name }),
        },
        label,
      );
    fill("chips", ...[...counts, ["stuck", "stuck"]].map(chip));
    showPages(view, rows.length, total);
  };
}

/** @param {View} view */
export async function loadAudit(view) {
  const { entries } = await api.audit(paging(view));
  return () => {
    const rows = entries.map((change) => ({
      cells: [when(change.at), change.actor, change.action, change.queue, number(change.count), change.detail],
    }));
    fill(
      "list",
      rows.length === 0
        ? empty("No changes", "Every retry, archive and purge is recorded here.")
        : table(
            [["When", "time"], ["Who", "name"], ["What", "name"], ["Queue", "long"], ["Count", "number"], ["Detail"]],
            rows,
          ),
    );
    showPages(view, rows.length);
  };
}

/**
 * @typedef {{at: string, level: string, plugin: string, partner: string | null, task: string, text: string}} Line
 * @param {View} view
 */
export async function loadLogs(view) {
  const { lines, total } = /** @type {{lines: Line[], total: number}} */ (await api.read(["logs"], paging(view)));
  return () => {
    const rows = lines.map((line) => ({
      cells: [when(line.at), line.level, line.plugin, line.partner, line.task, line.text],
    }));
    fill(
      "list",
      rows.length === 0
        ? empty("No lines", "The latest that plugins log on this replica appear here.")
        : table(
            [
              ["When", "time"],
              ["Level", "number"],
              ["Plugin", "name"],
              ["Partner", "name"],
              ["Task", "name optional"],
              ["Text", "wrap"],
            ],
            rows,
          ),
    );
    showPages(view, rows.length, total);
  };
}

/** @param {Promise<api.Health | undefined>} health */
export async function loadHealth(health) {
  const found = await health;
  if (!found) throw new Error("health is not for partners");
  const { dlq, ...others } = found.components;
  return () => {
    /** @type {[string, api.Component][]} */
    const components = [
      ...dlq.queues.map((queue) => /** @type {[string, api.Component]} */ ([queue.queueName, queue])),
      ...Object.entries(others),
    ];
    const rows = components.map(([name, one]) => ({
      cells: [name, status(one.status, sentence(one.status)), sentence(one.message)],
    }));
    const drift = others.broker.drift.map(({ queue, argument, actual, wanted, risk, remedy }) => ({
      cells: [
        queue,
        "Adopted",
        `${argument} is ${actual ?? "unset"}, not ${wanted ?? "unset"}. Risk: ${risk}. Remedy: ${remedy}.`,
      ],
    }));
    fill(
      "list",
      table(
        [
          ["Part", "long"],
          ["State", "name"],
          ["Detail", "wrap"],
        ],
        [...rows, ...drift],
      ),
    );
    fill("pages");
  };
}
