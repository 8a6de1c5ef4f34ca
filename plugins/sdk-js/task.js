// What a plugin is given.

import { Failure } from "./failure.js";

/** @typedef {{string: string, number: number, boolean: boolean, array: any[], object: Record<string, any>}} Kinds */

/** One run of one message. */
export class Task {
  /** @type {any} */
  #parsed;

  /** @param {import("wharfage:plugin/types@1.0.0").Task} task */
  constructor(task) {
    /** @type {string} An idempotency key, the same on every attempt. */
    this.id = task.id;
    /** @type {string} */
    this.taskType = task.taskType;
    /** @type {string} */
    this.queue = task.queue;
    /** @type {string | undefined} */
    this.partner = task.partner;
    /** @type {number} 1 on the first run. */
    this.attempt = task.attempt;
    /** @type {number} */
    this.maxAttempts = task.maxAttempts;
    this.timeoutMs = Number(task.timeoutMs);
    /** @type {Record<string, string>} Such as correlation-id, reply-to and routing-key. */
    this.properties = Object.fromEntries(task.properties);
    /** @type {Record<string, string>} */
    this.headers = Object.fromEntries(task.headers);
    /** @type {Uint8Array} */
    this.body = task.body;
  }

  /** The body, parsed. One that is not JSON is a `validation` failure. */
  json() {
    try {
      return (this.#parsed ??= JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(this.body)));
    } catch (error) {
      throw invalid(Object(error).message);
    }
  }

  /**
   * A field of the body, such as "customer.email". One that is missing or of another type is `validation`.
   * @template {keyof Kinds} Kind
   * @param {string} path
   * @param {Kind} kind
   * @returns {Kinds[Kind]}
   */
  field(path, kind) {
    let value = this.json();
    for (const name of path.split(".")) value = Object.hasOwn(value ?? {}, name) ? value[name] : undefined;
    if (value === undefined || value === null) throw invalid(`missing field \`${path}\``);
    if ((Array.isArray(value) ? "array" : typeof value) !== kind) throw invalid(`field \`${path}\` is no ${kind}`);
    return value;
  }
}

/** @param {string} why */
function invalid(why) {
  return new Failure(`invalid message: ${why}`, "validation", { code: "invalid_message" });
}
