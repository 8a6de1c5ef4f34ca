// The routes of the API that the dashboard uses, each with the type of its reply.

/** @import { Audit, Health, Logs, Overview, Queues, Sources, Stats } from "./types/host.js" */
/** @import * as Dead from "./types/letters.js" */
/** @import { Plugin, Recording, Trial } from "./types/plugins.js" */
/** @import { Counts, Holds, Keys, Tasks, Timeline, Trackers, Waiting } from "./types/tasks.js" */

/**
 * A path below /api, with its query. `reply` is never set, and only carries the type.
 * @template Reply
 * @typedef {string & {reply?: Reply}} Path
 */

/**
 * A query's parameters. Empty values are left out, and `labels` becomes `label.NAME`.
 * @typedef {Record<string, string | number | boolean | null | undefined | Record<string, string>>} Query
 */

/** @typedef {{message: string}} Done */

/**
 * @param {string[]} segments
 * @param {Query} [query]
 * @returns {string}
 */
function path(segments, query = {}) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (!value) continue;
    if (typeof value !== "object") parameters.set(name, String(value));
    else for (const [label, text] of Object.entries(value)) parameters.set(`label.${label}`, text);
  }
  const route = segments.map(encodeURIComponent).join("/");
  return parameters.size > 0 ? `${route}?${parameters}` : route;
}

/**
 * Returns the fields of a filter that are in use. In a JSON filter, "" would be a value to match.
 * @param {Query} filter
 * @returns {Query}
 */
export function withoutBlanks(filter) {
  /** @param {Query[string]} value */
  const isInUse = (value) => value && (typeof value !== "object" || Object.keys(value).length > 0);
  return Object.fromEntries(Object.entries(filter).filter(([, value]) => isInUse(value)));
}

/** @type {Path<{singleSignOnAt: string | null}>} */
export const signInMethods = "sign-in";
/** @type {Path<{url: string, attempt: string}>} */
export const beginSignIn = "sign-in/begin";
/** @type {Path<{secret: string}>} */
export const finishSignIn = "sign-in/finish";
/** @type {Path<Done>} */
export const signOut = "sign-out";
/** @type {Path<Queues>} */
export const queues = "queues";
/** @type {Path<Overview>} */
export const overview = "overview";
/** @type {Path<Health>} */
export const health = "health";
/** @type {Path<Sources>} */
export const sources = "sources";
/** @type {(query: Query) => Path<Logs>} */
export const logs = (query) => path(["logs"], query);
/** @type {(query: Query) => Path<Audit>} */
export const audit = (query) => path(["audit"], query);

/** @type {(queue: string, query?: Query) => Path<Stats>} */
export const stats = (queue, query) => path(["dlq", queue, "stats"], query);
/** @type {(queue: string, query: Query) => Path<Dead.Letters>} */
export const letters = (queue, query) => path(["dlq", queue, "messages"], query);
/** @type {(queue: string, id: string) => Path<Dead.Letter>} */
export const letter = (queue, id) => path(["dlq", queue, "messages", id]);
/** @type {(queue: string, id: string) => Path<Recording>} */
export const recording = (queue, id) => path(["dlq", queue, "messages", id, "recording"]);
/** @type {(queue: string, id: string) => Path<Dead.Retried>} */
export const edit = (queue, id) => path(["dlq", queue, "messages", id, "edit"]);
/** @type {(queue: string, query: Query) => Path<Dead.Groups>} */
export const groups = (queue, query) => path(["dlq", queue, "groups"], query);
/** @type {(queue: string, query: Query) => Path<Dead.Preview>} */
export const preview = (queue, query) => path(["dlq", queue, "preview"], query);
/** @type {(queue: string, action: "retry" | "retryAll") => Path<Dead.Retried>} */
export const retry = (queue, action) => path(["dlq", queue, action]);
/** @type {(queue: string, action: "archive" | "archiveAll" | "purge") => Path<Done & {missing?: string[]}>} */
export const remove = (queue, action) => path(["dlq", queue, action]);
/** @type {(queue: string) => Path<Dead.Processed>} */
export const process = (queue) => path(["dlq", queue, "process"]);

/** @type {(queue: string, query: Query) => Path<{redrives: Dead.Redrive[]}>} */
export const redrives = (queue, query) => path(["dlq", queue, "redrives"], query);
/** @type {(queue: string) => Path<Dead.Redrive>} */
export const startRedrive = (queue) => path(["dlq", queue, "redrives"]);
/** @type {(queue: string, id: string) => Path<Dead.Redrive>} */
export const cancelRedrive = (queue, id) => path(["dlq", queue, "redrives", id, "cancel"]);

/** @type {(query: Query) => Path<Dead.Archive>} */
export const archive = (query) => path(["archive"], query);
/** @type {(file: string) => Path<Dead.ArchivedLetter>} */
export const archiveFile = (file) => path(["archive", "file"], { file });
/** @type {Path<Dead.Retried>} */
export const restore = "archive/restore";

/** @type {(queue: string, query: Query) => Path<Tasks>} */
export const tasks = (queue, query) => path(["queues", queue, "tasks"], query);
/** @type {(queue: string, id: string, partner: string | null) => Path<Timeline>} */
export const task = (queue, id, partner) => path(["queues", queue, "tasks", id], { partner });
/** @type {(queue: string, query: Query) => Path<Waiting>} */
export const waiting = (queue, query) => path(["queues", queue, "waiting"], query);
/** @type {(queue: string, query: Query) => Path<Counts>} */
export const counts = (queue, query) => path(["queues", queue, "counts"], query);
/** @type {(queue: string) => Path<Done & {hurriedCount: number}>} */
export const hurry = (queue) => path(["queues", queue, "hurry"]);

/** @type {(queue: string) => Path<Holds>} */
export const holds = (queue) => path(["queues", queue, "holds"]);
/** @type {(queue: string) => Path<Done>} */
export const pause = (queue) => path(["queues", queue, "pause"]);
/** @type {(queue: string) => Path<Done & {stillHeld: boolean}>} */
export const resume = (queue) => path(["queues", queue, "resume"]);
/** @type {(queue: string, query: Query) => Path<Keys>} */
export const keys = (queue, query) => path(["queues", queue, "keys"], query);
/** @type {(queue: string) => Path<Done>} */
export const releaseKey = (queue) => path(["queues", queue, "keys", "release"]);

/** @type {(query: Query) => Path<Trackers>} */
export const trackers = (query) => path(["trackers"], query);
/** @type {Path<{resetCount: number}>} */
export const resetTrackers = "trackers/reset";

/** @type {Path<{plugins: Plugin[]}>} */
export const plugins = "plugins";
/** @type {(name: string) => Path<Plugin>} */
export const plugin = (name) => path(["plugins", name]);
/** @type {(name: string, label: string) => Path<Done & {name: string}>} */
export const upload = (name, label) => path(["plugins", name, "versions"], { label });
/** @type {(name: string) => Path<Trial>} */
export const trial = (name) => path(["plugins", name, "trial"]);
/** @type {(name: string, action: "promote" | "rollback") => Path<Plugin>} */
export const release = (name, action) => path(["plugins", name, action]);
