// Pauses, open breakers, and what each partner has in flight.

import * as api from "./api.js";
import { ask, button, field, tell } from "./dialog.js";
import { el, empty, fill, status, table } from "./dom.js";
import { when } from "./tables.js";

/**
 * @typedef {{route: string | null, partner: string | null, since: string, reason: string, by: string | null}} Hold
 * @typedef {{route: string, partner: string | null, running: number, waiting: number, slow: boolean}} Load
 */

/** @param {api.Queue} queue */
async function pause(queue) {
  const route = el(
    "select",
    {},
    el("option", { value: "" }, "Every route"),
    ...queue.routes.map((name) => el("option", { value: name }, name)),
  );
  const [partner, reason] = [el("input", { placeholder: "Every partner" }), el("input")];
  const body = [
    el("p", {}, "Its messages wait on every replica, and spend no attempts."),
    field("Route", route),
    field("Partner", partner),
    field("Reason", reason),
  ];
  if (!(await ask(`Pause on ${queue.name}?`, body, { label: "Pause" }))) return;
  await tell(
    api.post(["queues", queue.name, "pause"], {
      route: route.value || null,
      partner: partner.value.trim() || null,
      reason: reason.value,
    }),
  );
}

/**
 * @param {api.Queue} queue
 * @param {boolean} isAdmin
 */
export async function loadHolds(queue, isAdmin) {
  const path = ["queues", queue.name];
  const { pauses, breakers, loads } = /** @type {{pauses: Hold[], breakers: Hold[], loads: Load[]}} */ (
    await api.read([...path, "holds"])
  );
  const resume = (/** @type {Hold} */ { route, partner }) =>
    button(`resume-${JSON.stringify([route, partner])}`, "Resume", () =>
      tell(api.post([...path, "resume"], { route, partner })),
    );
  const rows = [
    ...pauses.map((hold) => [
      status("degraded", "Paused"),
      hold.route ?? "(all)",
      hold.partner ?? "(all)",
      when(hold.since),
      [`By ${hold.by}`, hold.reason].filter(Boolean).join(": "),
      isAdmin && resume(hold),
    ]),
    ...breakers.map((hold) => [
      status("unhealthy", "Breaker open"),
      hold.route,
      hold.partner,
      when(hold.since),
      hold.reason,
      null,
    ]),
    ...loads.map((load) => [
      load.slow ? status("degraded", "Slow") : status("healthy", "Flowing"),
      load.route,
      load.partner,
      null,
      `${load.running} running and ${load.waiting} waiting on this replica`,
      null,
    ]),
  ];
  return () => {
    fill(
      "list",
      rows.length === 0
        ? empty("Nothing is held", "Pauses, open breakers and slow partners appear here.")
        : table(
            [
              ["State", "name"],
              ["Route", "long"],
              ["Partner", "name"],
              ["Since", "time"],
              ["Detail", "wrap"],
              ["", "time"],
            ],
            rows.map((cells) => ({ cells })),
          ),
    );
    fill("pages", isAdmin && queue.consumed && button("pause", "Pause…", () => pause(queue)));
  };
}
