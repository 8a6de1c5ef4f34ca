// The task that the host passes to a handler or a classifier.
//
// Every run goes through this code. Its loops use indexes, because iterators are several times slower
// in the sandbox's engine.

import { describeIssues } from "./errors.js";
import { Failure } from "./failure.js";

/**
 * The names that `Task.field` accepts as its `kind`, each with the type that it then returns.
 * @typedef {object} Kinds
 * @property {string} string
 * @property {number} number
 * @property {boolean} boolean
 * @property {any[]} array
 * @property {Record<string, any>} object
 */

/** A message from a queue, together with the facts about this run of it. */
export class Task {
  /** @type {any} */
  #parsedBody;

  /** @param {import("wharfage:plugin/types@1.1.0").Task} task */
  constructor(task) {
    /**
     * The task's id. It is the same on every attempt, so you can use it as an idempotency key.
     * @type {string}
     */
    this.id = task.id;
    /**
     * The task type, which the host read from the message to choose a route.
     * @type {string}
     */
    this.taskType = task.taskType;
    /**
     * The queue that the message came from.
     * @type {string}
     */
    this.queue = task.queue;
    /**
     * The partner that the message belongs to, if it names one.
     * @type {string | undefined}
     */
    this.partner = task.partner;
    /**
     * The number of this attempt. The first attempt is 1.
     * @type {number}
     */
    this.attempt = task.attempt;
    /**
     * The number of attempts that the task may have, including the first.
     * @type {number}
     */
    this.maxAttempts = task.maxAttempts;
    /**
     * The time that this run may take, in milliseconds.
     * @type {number}
     */
    this.timeoutMs = Number(task.timeoutMs);
    /**
     * The message's AMQP properties, such as `correlation-id` and `reply-to`, and its original
     * `exchange` and `routing-key`.
     * @type {Record<string, string>}
     */
    this.properties = toRecord(task.properties);
    /**
     * The message's headers as text. An array or a table is given as JSON.
     * @type {Record<string, string>}
     */
    this.headers = toRecord(task.headers);
    /**
     * The message's body, which the host has already decompressed.
     * @type {Uint8Array}
     */
    this.body = task.body;
  }

  /**
   * Returns the body, parsed as JSON.
   * @returns {any}
   * @throws {Failure} The category is `validation` if the body is not JSON.
   */
  json() {
    try {
      // A decoder cannot be shared, because it keeps its state after an error.
      this.#parsedBody ??= JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(this.body));
      return this.#parsedBody;
    } catch (error) {
      throw invalidMessage(Object(error).message);
    }
  }

  /**
   * Returns the JSON body, after checking it with a schema of zod, valibot or any other library that
   * follows Standard Schema.
   *
   * @example
   * const order = task.parse(z.object({ id: z.string() }));
   *
   * @template Output
   * @param {{"~standard": {validate(value: unknown): any, types?: {output: Output}}}} schema
   * @returns {Output}
   * @throws {Failure} The category is `validation` if the body does not fit. The reason names the fields.
   */
  parse(schema) {
    const result = schema["~standard"].validate(this.json());
    if (result instanceof Promise) throw new TypeError("task.parse needs a schema that is not async");
    if (result.issues) throw invalidMessage(describeIssues(result.issues));
    return result.value;
  }

  /**
   * Returns one field of the JSON body, after checking its type.
   *
   * @example
   * const email = task.field("customer.email", "string");
   *
   * @template {keyof Kinds} Kind
   * @param {string} path Separate the names of nested fields with dots.
   * @param {Kind} kind The field must have this type.
   * @returns {Kinds[Kind]}
   * @throws {Failure} The category is `validation` if the field is missing or of another type.
   */
  field(path, kind) {
    let value = this.json();
    const names = path.split(".");
    for (let index = 0; index < names.length; index++) {
      value = Object.hasOwn(value ?? {}, names[index]) ? value[names[index]] : undefined;
    }
    if (value === undefined || value === null) throw invalidMessage(`missing field \`${path}\``);

    const actualKind = Array.isArray(value) ? "array" : typeof value;
    if (actualKind !== kind) throw invalidMessage(`field \`${path}\` is no ${kind}`);
    return value;
  }
}

/**
 * Does what `Object.fromEntries` does.
 * @param {[string, string][]} fields
 */
function toRecord(fields) {
  /** @type {Record<string, string>} */
  const record = {};
  for (let index = 0; index < fields.length; index++) {
    const field = fields[index];
    // An assignment to this name would be ignored.
    if (field[0] === "__proto__") return Object.fromEntries(fields);
    record[field[0]] = field[1];
  }
  return record;
}

/** @param {string} problem */
function invalidMessage(problem) {
  return new Failure(`invalid message: ${problem}`, "validation", { code: "invalid_message" });
}
