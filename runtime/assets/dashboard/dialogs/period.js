// The dialog that limits a list to the time between two moments.

import { hrefWith, navigate } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { MINUTE_MS } from "../lib/format.js";
import { ask } from "./dialog.js";
import { field, input, textOf } from "./fields.js";

/** @import { Session } from "../app/session.js" */
/** @import { Address } from "../lib/address.js" */

/**
 * @param {Session} session
 * @param {Address} address
 */
export function choosePeriod(session, address) {
  ask(session, {
    title: "Choose a period",
    form(values) {
      const { since, until } = periodOf(values);
      return {
        body: [
          field("From", input("since", { type: "datetime-local", defaultValue: toLocal(address.since) })),
          field("To", input("until", { type: "datetime-local", defaultValue: toLocal(address.until) })),
          h("p.quiet", "The times are in this browser's time zone. Either one can be left empty."),
        ],
        confirm: "Apply",
        obstacle: until !== "" && since > until && "The period ends before it starts.",
      };
    },
    send: async (_client, values) => periodOf(values),
    done: (period) => navigate(hrefWith(period)),
  });
}

/** @param {FormData} values */
const periodOf = (values) => ({ since: toUtc(textOf(values, "since")), until: toUtc(textOf(values, "until")) });

/** @param {string} local */
const toUtc = (local) => new Date(local).toJSON() ?? "";

/** @param {string} time A duration such as 2h gives an empty field. */
function toLocal(time) {
  const date = new Date(time);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * MINUTE_MS);
  return shifted.toJSON()?.slice(0, "2026-01-04T09:12".length) ?? "";
}
