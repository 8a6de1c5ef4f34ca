// Keeps the replies that the page shows, and keeps them fresh.
//
// A screen names what it needs each time that it is drawn. A reply is kept under its whole path,
// and is dropped as soon as a drawing does not ask for it. So a reply for one search can never be
// shown under another, and a slow reply holds up only the panel that needs it.

import { asApiError } from "./client.js";

/** @import { ApiError, Client } from "./client.js" */
/** @import { Path } from "./paths.js" */

const DEFAULT_INTERVAL_MS = 5000;
const RETRY_INTERVAL_MS = 3000;
const SLOW_AFTER_MS = 4000;
/** The host gives up on a busy queue after 30 s, and its answer says more than a timeout would. */
const TIMEOUT_MS = 40_000;

/**
 * @typedef {object} ReadOptions
 * @property {number} [intervalMs] This is how often a live page asks again. It can be `Infinity`.
 * @property {boolean} [canRescan] If this is true, Refresh makes the host scan the queue first.
 */

/**
 * The latest reply for one path, and how the latest request for it has gone.
 * @template Reply
 */
export class Read {
  /** @type {Reply | undefined} */
  data;
  /** This is `data` as the host wrote it. */
  text = "";
  loadedAt = 0;
  /**
   * If `data` is set too, then `data` is out of date.
   * @type {ApiError | undefined}
   */
  error;
  /** @type {Required<ReadOptions>} */
  options = { intervalMs: DEFAULT_INTERVAL_MS, canRescan: false };
  /** @type {{controller: AbortController, startedAt: number} | undefined} */
  #request;
  #endedAt = 0;
  #client;
  #path;
  #onChange;

  /**
   * @param {Client} client
   * @param {Path<Reply>} path
   * @param {() => void} onChange
   */
  constructor(client, path, onChange) {
    this.#client = client;
    this.#path = path;
    this.#onChange = onChange;
  }

  get isSlow() {
    return this.#request !== undefined && Date.now() - this.#request.startedAt > SLOW_AFTER_MS;
  }

  /** Whether `data` can be taken for the present state. */
  get isFresh() {
    return this.data !== undefined && this.error === undefined && !this.isSlow;
  }

  /**
   * Asks the host, in place of any request that is under way.
   * @param {{rescan?: boolean, delayMs?: number}} [options]
   */
  async load({ rescan = false, delayMs = 0 } = {}) {
    this.cancel();
    const request = { controller: new AbortController(), startedAt: Date.now() };
    this.#request = request;
    if (delayMs > 0) await new Promise((resolve) => setTimeout(resolve, delayMs));

    const client = this.#client.until(request.controller.signal).until(AbortSignal.timeout(TIMEOUT_MS));
    const path = rescan && this.options.canRescan ? `${this.#path}&refresh=true` : this.#path;
    const result = await client.send("GET", path).catch(asApiError);
    if (this.#request !== request) return;

    this.#request = undefined;
    this.#endedAt = Date.now();
    if (result instanceof Error) {
      this.error = result;
      // A refusal such as 404 is an answer, and it replaces the earlier one.
      if (result.status >= 400 && !result.isTemporary) this.data = undefined;
    } else {
      this.data = /** @type {Reply} */ (result.data);
      this.text = result.text;
      this.loadedAt = this.#endedAt;
      this.error = undefined;
    }
    this.#onChange();
  }

  cancel() {
    this.#request?.controller.abort();
  }

  /**
   * A temporary failure is tried again even if the page is not live, so that the page recovers.
   * @param {boolean} isLive
   */
  isDue(isLive) {
    if (this.#request) return false;
    const elapsedMs = Date.now() - this.#endedAt;
    if (this.error?.isTemporary) return elapsedMs >= RETRY_INTERVAL_MS;
    if (this.error?.code === "cancelled" && this.data === undefined) return false;
    return isLive && elapsedMs >= this.options.intervalMs;
  }
}

/** All the reads of the page. */
export class Reader {
  /** @type {Map<string, Read<any>>} */
  #reads = new Map();
  /** @type {Set<string>} */
  #wanted = new Set();
  #delayMs = 0;
  #client;
  #onChange;

  /**
   * @param {Client} client
   * @param {() => void} onChange
   */
  constructor(client, onChange) {
    this.#client = client;
    this.#onChange = onChange;
  }

  /**
   * Runs `draw`, and then drops every read that it did not ask for.
   * @param {() => void} draw
   * @param {number} delayMs A new read waits this long, so that a later keystroke can cancel it.
   */
  track(draw, delayMs) {
    this.#wanted.clear();
    this.#delayMs = delayMs;
    draw();
    for (const [path, read] of this.#reads) {
      if (this.#wanted.has(path)) continue;
      read.cancel();
      this.#reads.delete(path);
    }
  }

  /**
   * Returns what is known of a path, and starts to load the path if it is new.
   * @template Reply
   * @param {Path<Reply>} path
   * @param {ReadOptions} [options]
   * @returns {Read<Reply>}
   */
  read(path, { intervalMs = DEFAULT_INTERVAL_MS, canRescan = false } = {}) {
    let read = this.#reads.get(path);
    if (!read) {
      read = new Read(this.#client, path, this.#onChange);
      this.#reads.set(path, read);
      void read.load({ delayMs: this.#delayMs });
    }
    // If several parts of the page want the path, the one that asks most often decides.
    if (!this.#wanted.has(path) || intervalMs < read.options.intervalMs) read.options = { intervalMs, canRescan };
    this.#wanted.add(path);
    return read;
  }

  /** @param {boolean} isLive */
  loadDue(isLive) {
    for (const read of this.#reads.values()) {
      if (read.isDue(isLive)) void read.load();
    }
  }

  /**
   * @param {string} path
   * @param {number} ageMs
   */
  loadIfOlder(path, ageMs) {
    const read = this.#reads.get(path);
    if (read?.isDue(true) && Date.now() - read.loadedAt >= ageMs) void read.load();
  }

  /** @param {{rescan?: boolean}} [options] */
  loadAll(options) {
    for (const read of this.#reads.values()) void read.load(options);
  }
}
