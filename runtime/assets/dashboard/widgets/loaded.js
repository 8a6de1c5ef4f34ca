// Shows a reply, or says why it is missing or out of date. Every screen shows its replies this way.

import { h } from "../lib/dom.js";
import { formatTime, sentence } from "../lib/format.js";
import { button, callout, disclosure, prose } from "./basics.js";
import { toneIcon } from "./icons.js";

/** @import { ApiError } from "../api/client.js" */
/** @import { Read } from "../api/reader.js" */
/** @import { Gap } from "../api/types/tasks.js" */
/** @import { Child } from "../lib/dom.js" */

/** @type {Record<string, string>} */
const GAP_CAUSES = {
  "store-unavailable": "the store was down",
  "store-too-slow": "the store was too slow",
  "host-stopped": "a host stopped without writing it",
};

/** @type {Record<string, string>} With these codes, the message is that of a database or broker client. */
const OUTAGES = {
  store_unavailable: "the host cannot read its store",
  broker_unavailable: "the host cannot reach the broker",
};

/**
 * @template Reply
 * @param {Read<Reply>} read
 * @param {(reply: Reply) => Child} view
 * @returns {Child}
 */
export function loaded(read, view) {
  if (read.data === undefined) return read.error ? failure(read, read.error) : placeholder(read);
  return [!read.isFresh && staleNote(read), view(read.data)];
}

/** @param {Read<unknown>} read */
function placeholder(read) {
  return h(
    "div.empty.loading",
    { "aria-busy": true },
    h("p.quiet", read.isSlow ? "The host is slow to answer." : "Loading…"),
    read.isSlow && button("Cancel", () => read.cancel()),
  );
}

/**
 * @param {Read<unknown>} read
 * @param {ApiError} error
 */
function failure(read, { code, message }) {
  const outage = OUTAGES[code];
  return h(
    "div.empty",
    toneIcon("warning"),
    h("p", h("strong", "This cannot be shown")),
    h("p.quiet", prose(outage ?? message)),
    outage && disclosure("The error", h("p.quiet", message)),
    button("Try again", () => void read.load()),
  );
}

/** @param {Read<unknown>} read */
function staleNote(read) {
  const reason = sentence(read.error?.message ?? "the host is slow to answer");
  return callout("warning", h("strong", `Out of date: this is from ${formatTime(read.loadedAt)}.`), ` ${reason}`);
}

/**
 * Shows the host's own doubt about a reply.
 * @param {{warning: string | null, asOf?: string | null}} reply
 */
export function replyWarning({ warning, asOf }) {
  return warning && callout("warning", prose(warning), asOf && ` This was last right at ${formatTime(asOf)}.`);
}

/** @param {Gap[]} gaps The newest is first. */
export function gapsWarning(gaps) {
  const [latest] = gaps;
  if (!latest) return null;
  const period = `from ${formatTime(latest.since)} to ${formatTime(latest.until)}`;
  const others = gaps.length > 1 && ` It has ${gaps.length} gaps in all.`;
  return callout("notice", `History is incomplete ${period}: ${GAP_CAUSES[latest.cause] ?? latest.cause}.`, others);
}
