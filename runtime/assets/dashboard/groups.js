// Failure groups, and the jobs that redrive them.

import { redrive } from "./actions.js";
import * as api from "./api.js";
import { button, tell } from "./dialog.js";
import { el, empty, fill, status, table } from "./dom.js";
import { letters, number, sentence } from "./format.js";
import { meter } from "./overview.js";
import { when } from "./tables.js";
import { href, paging, showPages } from "./view.js";

/** @import { View } from "./view.js" */
/**
 * @typedef {{id: string, count: number, taskType: string | null, partner: string | null, category: string, pattern: string,
 *   plugin: string | null, code: string | null, firstSeen: string | null, lastSeen: string | null, trend: string, hourly: number[], example: api.Letter}} Group
 * @typedef {{id: string, state: string, note: string | null, selection: string, rate: string, total: number, succeeded: number,
 *   failed: number, skipped: number, startedBy: string, startedAt: string}} Job
 */

/** @param {Group} group */
function trend({ hourly, trend }) {
  const bars = hourly.map((count) => {
    const bar = el("i");
    bar.style.height = `${(100 * count) / Math.max(1, ...hourly)}%`;
    return bar;
  });
  return el(
    "span",
    { title: "By the hour, over the last day" },
    el("span", { className: "bars", ariaHidden: "true" }, ...bars),
    trend,
  );
}

/**
 * @param {View} view
 * @param {boolean} mayRedrive
 */
export async function loadGroups(view, mayRedrive) {
  const { groups } = /** @type {{groups: Group[]}} */ (await api.read(["dlq", view.queue, "groups"], paging(view)));
  const row = (/** @type {Group} */ group) => ({
    cells: [
      el(
        "a",
        { id: `group-${group.id}`, className: "link", href: href({ tab: "", group: group.id }) },
        number(group.count),
      ),
      group.taskType,
      group.partner,
      group.plugin,
      group.category,
      group.firstSeen && when(group.firstSeen),
      group.lastSeen && when(group.lastSeen),
      trend(group),
      el(
        "a",
        { id: `open-${group.example.id}`, href: href({ letter: group.example.id }), title: group.example.errorMessage },
        [group.code, group.pattern].filter(Boolean).join(": "),
      ),
      mayRedrive &&
        button(`redrive-${group.id}`, "Redrive", () => redrive(view.queue, { group: group.id }, letters(group.count))),
    ],
  });
  return () => {
    fill(
      "list",
      groups.length === 0
        ? empty("No dead letters", "Letters that fail in the same way are shown together here.")
        : table(
            [
              ["Letters", "number"],
              ["Task type", "long"],
              ["Partner", "time"],
              ["Plugin", "name spare"],
              ["Category", "time"],
              ["First", "time optional"],
              ["Last", "time"],
              ["Trend", "name optional"],
              ["Reason", "wrap"],
              ["", "time"],
            ],
            groups.map(row),
          ),
    );
    showPages(view, groups.length);
  };
}

/**
 * @param {View} view
 * @param {boolean} mayRedrive
 */
export async function loadRedrives(view, mayRedrive) {
  const path = ["dlq", view.queue, "redrives"];
  const { redrives } = /** @type {{redrives: Job[]}} */ (await api.read(path));
  const row = (/** @type {Job} */ job) => ({
    cells: [
      when(job.startedAt),
      job.startedBy,
      job.state === "stopped" ? status("degraded", "Stopped") : sentence(job.state),
      el(
        "div",
        {},
        `${number(job.succeeded)} of ${number(job.total)}, ${number(job.failed)} failed`,
        meter((job.succeeded + job.failed + job.skipped) / job.total),
      ),
      [`${sentence(job.selection)}, at ${job.rate}`, job.note].filter(Boolean).join(": "),
      mayRedrive &&
        job.state === "running" &&
        button(`cancel-${job.id}`, "Cancel", () => tell(api.post([...path, job.id, "cancel"], {}))),
    ],
  });
  return () =>
    fill(
      "list",
      redrives.length === 0
        ? empty("No redrives", "Start one from a group, or from a search of the dead letters.")
        : table(
            [
              ["Started", "time"],
              ["By", "name"],
              ["State", "time"],
              ["Succeeded", "long"],
              ["Letters", "wrap"],
              ["", "time"],
            ],
            redrives.map(row),
          ),
    );
}
