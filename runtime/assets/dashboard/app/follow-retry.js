// Follows retried tasks in history, and keeps a notice up to date with how they end.

import { asApiError } from "../api/client.js";
import * as paths from "../api/paths.js";
import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { firstLine, formatNumber, sentence } from "../lib/format.js";
import { badge, link } from "../widgets/basics.js";
import { taskHref } from "../widgets/links.js";
import { notify } from "./notices.js";

/** @import { Retried, RetriedTask } from "../api/types/letters.js" */
/** @import { Tone } from "../widgets/basics.js" */
/** @import { Session } from "./session.js" */

/** Each task takes a request in each round, so a larger retry is followed only in part. */
const MAX_FOLLOWED = 100;
const MAX_LISTED = 3;
const FIRST_PAUSE_MS = 500;
const MAX_PAUSE_MS = 10_000;

/**
 * The outcomes, with the worst first.
 * @satisfies {Record<string, {words: string, tone: Tone, isFinal: boolean}>}
 */
const OUTCOMES = {
  dead: { words: "failed again", tone: "critical", isFinal: true },
  archived: { words: "archived", tone: "warning", isFinal: true },
  retrying: { words: "failed, and will be retried", tone: "warning", isFinal: false },
  held: { words: "held", tone: "warning", isFinal: false },
  unknown: { words: "unknown", tone: "neutral", isFinal: false },
  unrecorded: { words: "not in history", tone: "neutral", isFinal: true },
  scheduled: { words: "scheduled", tone: "notice", isFinal: false },
  pending: { words: "not run yet", tone: "notice", isFinal: false },
  succeeded: { words: "succeeded", tone: "good", isFinal: true },
};

/** @typedef {{task: RetriedTask, outcome: keyof typeof OUTCOMES, reason?: string | null}} Progress */

/**
 * Reports a retry, and follows its tasks until they have all ended or the notice has gone.
 * @param {Session} session
 * @param {string} queue
 * @param {Retried} reply
 */
export async function followRetry(session, queue, reply) {
  const notice = notify(session, reply.missing?.length ? "warning" : "notice", reply.message);
  const total = reply.retriedCount ?? reply.tasks.length;
  /** @type {Progress[]} */
  const followed = reply.tasks.slice(0, MAX_FOLLOWED).map((task) => ({ task, outcome: "pending" }));
  const isWanted = () => session.notices.includes(notice) && !session.client.signal.aborted;

  let unfinished = followed;
  let pauseMs = FIRST_PAUSE_MS;
  while (unfinished.length > 0 && isWanted()) {
    notice.body = progressView(queue, followed, total);
    session.redraw();
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    pauseMs = Math.min(pauseMs * 1.5, MAX_PAUSE_MS);
    for (const progress of unfinished) {
      if (isWanted()) Object.assign(progress, await lookUp(session, queue, progress.task));
    }
    unfinished = unfinished.filter(({ outcome }) => !OUTCOMES[outcome].isFinal);

    const worst = tally(followed)[0]?.tone ?? "notice";
    const isPartial = followed.length < total || Boolean(reply.missing?.length);
    notice.tone = worst === "good" && isPartial ? "notice" : worst;
  }
  if (followed.length === 0 || !isWanted()) return;
  notice.body = progressView(queue, followed, total);
  // A task that has failed again is back in the list of letters.
  session.reader.loadAll();
  session.redraw();
}

/**
 * @param {Session} session
 * @param {string} queue
 * @param {RetriedTask} retried
 * @returns {Promise<Omit<Progress, "task">>}
 */
async function lookUp(session, queue, { id, partner, retriedAt }) {
  const reply = await session.client.get(paths.tasks(queue, { id, partner })).catch(asApiError);
  if (reply instanceof Error) return { outcome: "unknown", reason: sentence(reply.message) };
  if (reply.record === "none") return { outcome: "unrecorded", reason: "This queue keeps no history." };

  const task = reply.tasks.find((found) => found.partner === partner);
  const hasResult = task !== undefined && Date.parse(task.updatedAt) > Date.parse(retriedAt);
  const hasGap = reply.gaps.some(({ until }) => Date.parse(until) >= Date.parse(retriedAt));
  if (!hasResult && hasGap) return { outcome: "unknown", reason: "History has a gap since the retry." };
  if (!hasResult) return { outcome: "pending", reason: null };
  const outcome = task.state in OUTCOMES ? /** @type {Progress["outcome"]} */ (task.state) : "unknown";
  return { outcome, reason: task.reason };
}

/**
 * Returns each outcome that some task has, with those tasks.
 * @param {Progress[]} followed
 */
function tally(followed) {
  const outcomes = Object.entries(OUTCOMES).map(([name, outcome]) => ({
    ...outcome,
    tasks: followed.filter((progress) => progress.outcome === name),
  }));
  return outcomes.filter(({ tasks }) => tasks.length > 0);
}

/**
 * @param {string} queue
 * @param {Progress[]} followed
 * @param {number} total
 */
function progressView(queue, followed, total) {
  const outcomes = tally(followed);
  const listed = outcomes.flatMap(({ tasks }) => tasks).slice(0, MAX_LISTED);
  return [
    h(
      "div.row",
      outcomes.map(({ tone, words, tasks }) => badge(tone, `${formatNumber(tasks.length)} ${words}`)),
    ),
    listed.map(({ task, reason }) =>
      h(
        "p.quiet.clamp",
        { key: JSON.stringify([task.id, task.partner]) },
        link(taskHref(queue, task.id, task.partner), task.id),
        reason && `: ${firstLine(reason)}`,
      ),
    ),
    followed.length < total && h("p.quiet", `Only the first ${followed.length} of ${formatNumber(total)} are counted.`),
    total > listed.length && h("p", link(href({ queue, tab: "tasks" }), "See all tasks")),
  ];
}
