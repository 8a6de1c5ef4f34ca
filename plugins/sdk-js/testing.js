// A fake host, with which vitest or any other runner can run a handler. It needs no WebAssembly build.
//
//   const host = new FakeHost({ settings: { warehouse: "north" } });
//   host.respond("GET", "https://api.example.com/stock/A1", Response.json({ left: 7 }));
//
//   await host.run(handler, task({ id: "A1" }));
//
//   expect(host.published[0].json()).toEqual({ order: "A1", left: 7 });
//
// The fake host also answers `fetch`. It checks no grant and no limit, and runs no SQL.
// `wharfage plugin test` does those.

import { fromHostFailure } from "./exports.js";
import { HostError } from "./failure.js";
import { fetch, transport } from "./fetch.js";
import { current } from "./host.js";
import { fromSqlValue, toSqlValue } from "./sql-values.js";
import { bytes, millis } from "./values.js";

/** @typedef {import("./exports.js").HostTask} HostTask */
/** @typedef {import("wharfage:plugin/outbox@1.1.0").Message} HostMessage */
/** @typedef {import("wharfage:plugin/sql@1.1.0").Value} SqlValue */
/** @typedef {Record<string, unknown>[]} Rows */

/**
 * Returns the first attempt at a task.
 * @param {unknown} body A Uint8Array is the body as it is, and any other value is written as JSON.
 * @param {Partial<Omit<import("./task.js").Task, "body">>} [fields] These replace the task's defaults.
 * @returns {HostTask}
 */
export function task(body, { properties = {}, headers = {}, timeoutMs = 30_000, ...fields } = {}) {
  return {
    id: "task-1",
    taskType: String(Object(body).type ?? ""),
    queue: "tasks",
    attempt: 1,
    maxAttempts: 5,
    ...fields,
    timeoutMs: BigInt(timeoutMs),
    properties: Object.entries(properties),
    headers: Object.entries(headers),
    body: body instanceof Uint8Array ? body : bytes(JSON.stringify(body)),
  };
}

/** A message or a reply that a handler sent. */
export class Published {
  /**
   * @param {HostMessage} message
   * @param {bigint} [delayMs]
   */
  constructor({ exchange, routingKey, properties, headers, body }, delayMs) {
    this.exchange = exchange;
    this.routingKey = routingKey;
    this.properties = Object.fromEntries(properties);
    this.headers = Object.fromEntries(headers);
    this.body = body;
    this.delayMs = delayMs === undefined ? undefined : Number(delayMs);
  }

  /** Returns the body, parsed as JSON. */
  json() {
    return JSON.parse(new TextDecoder().decode(this.body));
  }
}

/**
 * The world that a handler meets in a unit test. Run the handler, and then look at the fields. As on
 * the real host, a run that fails or is deferred leaves no effects.
 */
export class FakeHost {
  /** @type {Request[]} */
  requests = [];
  /** @type {{database: string, sql: string, params: unknown[]}[]} */
  statements = [];
  /** @type {Published[]} */
  published = [];
  /** @type {Published[]} */
  replies = [];
  /** @type {import("wharfage:plugin/outbox@1.1.0").Email[]} */
  mail = [];
  /** @type {string[]} */
  logs = [];
  /** @type {string | undefined} */
  stage;
  /** @type {Record<string, string>} */
  annotations = {};

  /** @type {{method: string, url: string, response: Response | Error}[]} */
  #responses = [];
  /** @type {{sql: string, answer: Rows | HostError}[]} */
  #sqlAnswers = [];
  /** @type {Record<string, string | Uint8Array>} */
  #committedKeys = {};
  /** @type {Error | undefined} The first call that had no answer, which a handler cannot hide. */
  #unanswered;

  /**
   * @param {object} [world]
   * @param {Record<string, string>} [world.settings]
   * @param {Record<string, string | Uint8Array>} [world.files] Name each as in `texts/receipt.txt`.
   * @param {Record<string, string | Uint8Array>} [world.keys] A value that a run sets is kept as text
   *   if it is UTF-8.
   */
  constructor({ settings = {}, files = {}, keys = {} } = {}) {
    this.settings = settings;
    this.files = files;
    this.keys = { ...keys };
  }

  /**
   * Answers one request.
   * @param {string} method
   * @param {string} url If this ends in `*`, it fits any URL that starts with the rest.
   * @param {Response | Error} response An error makes `fetch` fail.
   */
  respond(method, url, response) {
    if (!(response instanceof Response || response instanceof Error)) {
      throw new TypeError(
        'respond takes a Response, such as new Response("", { status: 503 }) or Response.json(value)',
      );
    }
    this.#responses.push({ method: method.toUpperCase(), url, response });
  }

  /**
   * Gives rows or an error to one statement that contains `sql`. For `execute`, the number of rows is
   * the number changed. With no answer, `execute` changes one row, and `query` fails the test.
   * @param {string} sql
   * @param {Rows | HostError} answer
   */
  answerSql(sql, answer) {
    this.#sqlAnswers.push({ sql, answer });
  }

  /**
   * Runs a handler, and returns nothing, `skipped(…)` or `deferred(…)`. If the handler fails, this
   * throws the `Failure` that the real host would get.
   * @param {ReturnType<typeof import("./exports.js").defineHandler>} handler
   * @param {HostTask} task
   */
  async run(handler, task) {
    const effects = [this.statements, this.published, this.replies, this.mail];
    const lengths = effects.map((effect) => effect.length);
    const discardEffects = () => {
      effects.forEach((effect, index) => effect.splice(lengths[index] ?? 0));
      this.keys = this.#committedKeys;
    };
    this.#committedKeys = { ...this.keys };
    const finish = this.#begin(task);
    try {
      const outcome = await handler.handle(task);
      if (outcome.tag === "deferred") discardEffects();
      return outcome.tag === "done" ? undefined : outcome;
    } catch (failure) {
      discardEffects();
      throw fromHostFailure(/** @type {import("./exports.js").HostFailure} */ (failure));
    } finally {
      finish();
    }
  }

  /**
   * Runs a classifier, and returns its verdict.
   * @param {ReturnType<typeof import("./exports.js").defineClassifier>} classifier
   * @param {HostTask} task
   * @param {import("./failure.js").Failure} failure
   * @returns {import("./exports.js").Verdict | undefined}
   */
  classify(classifier, task, { reason, category, code, retryAfterMs, details }) {
    const failure = { reason, category, code, retryAfterMs: millis(retryAfterMs), details: Object.entries(details) };
    const finish = this.#begin(task);
    try {
      const verdict = classifier.classify(task, failure);
      const wait = verdict?.retryAfterMs;
      return verdict && { ...verdict, retryAfterMs: wait === undefined ? undefined : Number(wait) };
    } finally {
      finish();
    }
  }

  /**
   * Makes this the current host. The function that it returns undoes that, and throws if a call had
   * no answer.
   * @param {HostTask} task
   */
  #begin(task) {
    if (current.calls) throw new Error("a fake host is running already; await each run before the next");
    const runnersFetch = globalThis.fetch;
    const { send } = transport;
    current.calls = this.#calls(Object.fromEntries(task.properties)["reply-to"]);
    globalThis.fetch = fetch;
    transport.send = async (input, init) => this.#send(new Request(input, init));
    this.#unanswered = undefined;
    return () => {
      current.calls = undefined;
      globalThis.fetch = runnersFetch;
      transport.send = send;
      if (this.#unanswered) throw this.#unanswered;
    };
  }

  /**
   * @param {string | undefined} replyTo
   * @returns {import("./host.js").Calls}
   */
  #calls(replyTo) {
    const get = (/** @type {string} */ key) => (Object.hasOwn(this.keys, key) ? bytes(this.keys[key]) : undefined);
    return {
      log: (_level, message) => void this.logs.push(message),
      setting: (name) => this.settings[name],
      stage: (name) => void (this.stage = name),
      annotate: (name, value) => void (this.annotations[name] = value),
      size: (mount, path) => BigInt(this.#file(mount, path).length),
      read: (mount, path, offset, max) => this.#file(mount, path).slice(Number(offset), Number(offset) + max),
      get,
      set: (key, value) => void (this.keys[key] = textIfPossible(value)),
      delete: (key) => void delete this.keys[key],
      swap: (key, expected, value) => {
        if (get(key)?.join() !== expected?.join()) return false;
        this.keys[key] = this.#committedKeys[key] = textIfPossible(value);
        return true;
      },
      execute: (database, sql, params) => BigInt(this.#runSql(database, sql, params)?.length ?? 1),
      query: (database, sql, params) => {
        const rows = this.#runSql(database, sql, params) ?? this.#noAnswer(`no rows for: ${sql}`);
        const columns = Object.keys(rows[0] ?? {});
        return { columns, rows: rows.map((row) => columns.map((name) => toSqlValue(row[name]))) };
      },
      publish: (message) => void this.published.push(new Published(message)),
      publishDelayed: (message, delayMs) => void this.published.push(new Published(message, delayMs)),
      reply: (properties, headers, body) => {
        if (!replyTo) throw new HostError({ kind: "invalid", message: "the message has no reply-to property" });
        this.replies.push(new Published({ exchange: "", routingKey: replyTo, properties, headers, body }));
      },
      mail: (email) => void this.mail.push(email),
    };
  }

  /** @param {Request} request */
  #send(request) {
    this.requests.push(request);
    const fits = (/** @type {string} */ url) =>
      url.endsWith("*") ? request.url.startsWith(url.slice(0, -1)) : request.url === new URL(url).href;
    const answer = takeFirst(this.#responses, ({ method, url }) => method === request.method && fits(url));
    const { response } = answer ?? this.#noAnswer(`no response for ${request.method} ${request.url}`);
    if (response instanceof Error) throw response;
    return response;
  }

  /**
   * @param {string} mount
   * @param {string} path
   */
  #file(mount, path) {
    const contents = this.files[`${mount}/${path}`];
    if (contents === undefined)
      throw new HostError({ kind: "not-found", message: `there is no file ${mount}/${path}` });
    return bytes(contents);
  }

  /**
   * @param {string} database
   * @param {string} sql
   * @param {SqlValue[]} params
   */
  #runSql(database, sql, params) {
    this.statements.push({ database, sql, params: params.map(fromSqlValue) });
    const answer = takeFirst(this.#sqlAnswers, (candidate) => sql.includes(candidate.sql))?.answer;
    if (answer instanceof HostError) throw answer;
    return answer;
  }

  /**
   * @param {string} what
   * @returns {never}
   */
  #noAnswer(what) {
    this.#unanswered ??= new Error(`the fake host has ${what}`);
    throw this.#unanswered;
  }
}

/**
 * Removes the first item that fits from a list, and returns it.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => boolean} fits
 */
function takeFirst(items, fits) {
  const index = items.findIndex(fits);
  return index < 0 ? undefined : items.splice(index, 1)[0];
}

/** @param {Uint8Array} value */
function textIfPossible(value) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(value);
  } catch {
    return value;
  }
}
