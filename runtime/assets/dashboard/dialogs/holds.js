// The actions that hold tasks back or let them go on: pause, resume, and the release of a key.

import * as paths from "../api/paths.js";
import { notify } from "../app/notices.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { callout } from "../widgets/basics.js";
import { ask } from "./dialog.js";
import { choice, dropdown, field, input, textOf } from "./fields.js";

/** @import { BlockedKey, Hold } from "../api/types/tasks.js" */
/** @import { QueuePage } from "../app/page.js" */

/** @typedef {{route: string | null, partner: string | null}} Scope */

/** @param {Scope} scope */
export function scopeName({ route, partner }) {
  if (partner && route) return `${partner} on route ${route}`;
  return partner ?? (route ? `route ${route}` : "the whole queue");
}

/** @param {QueuePage} page */
export function pause({ session, queue }) {
  /** @type {[string, string][]} */
  const routes = queue.routes.map((name) => [name, name]);
  /** @param {FormData} values */
  const isWholeQueue = (values) => values.get("extent") === "whole";
  /** @param {FormData} values */
  const scopeOf = (values) =>
    isWholeQueue(values)
      ? { route: null, partner: null }
      : { route: textOf(values, "route") || null, partner: textOf(values, "partner") || null };
  ask(session, {
    title: `Pause on ${queue.name}`,
    form(values) {
      const isWhole = isWholeQueue(values);
      const scope = scopeOf(values);
      const isChosen = isWhole || scope.route !== null || scope.partner !== null;
      return {
        body: [
          h("p", "Paused tasks wait on every replica, and spend no attempts."),
          h(
            "fieldset",
            h("legend", "What to pause"),
            choice("Only some tasks", { name: "extent", value: "part", defaultChecked: true }),
            choice("The whole queue", { name: "extent", value: "whole" }),
          ),
          h(
            "div.stack",
            { hidden: isWhole },
            queue.hasPartners && field("Partner", input("partner", { autofocus: true })),
            field("Route", dropdown("route", [["", "Every route"], ...routes])),
          ),
          field("Reason", input("reason"), "The partner sees this."),
        ],
        confirm: isChosen ? `Pause ${scopeName(scope)}` : "Pause",
        isDangerous: isWhole,
        obstacle: !isChosen && "Name a partner or a route, or choose the whole queue.",
      };
    },
    send: (client, values) =>
      client.post(paths.pause(queue.name), { ...scopeOf(values), reason: textOf(values, "reason") }),
    done: (reply) => notify(session, "good", reply.message),
  });
}

/**
 * @param {QueuePage} page
 * @param {Scope} scope
 */
export function resume({ session, queue }, { route, partner }) {
  /** @param {Scope} other */
  const isThisPause = (other) => other.route === route && other.partner === partner;
  /** @param {Hold} hold */
  const overlaps = (hold) => mayMatch(hold.route, route) && mayMatch(hold.partner, partner);
  ask(session, {
    title: `Resume ${scopeName({ route, partner })}?`,
    prepare: (client) => client.get(paths.holds(queue.name)),
    form(_values, { pauses, breakers }) {
      const own = pauses.find(isThisPause);
      if (!own) return { title: "This pause has already ended", body: null };
      const others = [
        ...pauses.filter((hold) => hold !== own && overlaps(hold)).map((hold) => `the pause of ${scopeName(hold)}`),
        ...breakers.filter(overlaps).map((hold) => `the open breaker of ${scopeName(hold)}`),
      ];
      const held = own.held === null ? "" : `, which holds ${plural(own.held, "task")} now`;
      return {
        body: [
          h("p", `This ends the pause on ${queue.name}${held}.`),
          others.length > 0
            ? callout("warning", `Tasks will still be held by ${others.join(", and by ")}.`)
            : h("p", "Its tasks are released within seconds, a few at first."),
        ],
        confirm: "Resume",
      };
    },
    send: (client) => client.post(paths.resume(queue.name), { route, partner }),
    done: (reply) => notify(session, reply.stillHeld ? "warning" : "good", reply.message),
  });
}

/**
 * Returns whether two holds can apply to the same route, or to the same partner. Null means all.
 * @param {string | null} first
 * @param {string | null} second
 */
const mayMatch = (first, second) => first === null || second === null || first === second;

/**
 * @param {QueuePage} page
 * @param {BlockedKey} blocked
 */
export function releaseKey({ session, queue }, { key, partner, taskId }) {
  ask(session, {
    title: `Release ${key}?`,
    form: () => ({
      body: h("p", `Its later tasks go on in their order. Task ${taskId} keeps its attempts, and runs out of order.`),
      confirm: "Release",
    }),
    send: (client) => client.post(paths.releaseKey(queue.name), { key, partner, taskId }),
    done: (reply) => notify(session, "good", reply.message),
  });
}
