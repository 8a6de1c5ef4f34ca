// The host that a browser test runs against. tests/dashboard.rs passes its settings as JSON in the
// script's only argument.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

/** `markup` is HTML that messages hold in several places. The page must show it as text. */
export const { url, queue, folder, tokens, markup } = JSON.parse(process.argv[2]);

/** Only a failing test waits this long. */
export const TIMEOUT_MS = 90_000;
const POLL_INTERVAL_MS = 100;

/**
 * Sends a request as the admin, and returns the reply. With a body, the request is a POST.
 * @param {string} path
 * @param {object} [body]
 */
export async function api(path, body) {
  const response = await fetch(`${url}/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${tokens.admin}`, "content-type": "application/json" },
    body: body instanceof Buffer ? body : JSON.stringify(body),
  });
  const text = await response.text();
  assert.ok(response.ok, `${path}: ${text}`);
  return JSON.parse(text);
}

/**
 * Polls until `probe` returns something, and returns that.
 * @param {string} what
 * @param {() => Promise<unknown>} probe
 */
export async function eventually(what, probe) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    const result = await probe();
    if (result) return result;
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await setTimeout(POLL_INTERVAL_MS);
  }
}

/**
 * @template Item
 * @param {number} count
 * @param {(index: number) => Item} make
 */
export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

/**
 * Publishes tasks. plugins/test-plugin says what their fields make it do.
 * @param {object[]} tasks
 */
export async function send(tasks) {
  for (const task of tasks) await api(`queues/${queue}/messages`, { type: "TEST", ...task });
}

/** @param {Record<string, string>} [filter] */
export async function letters(filter = {}) {
  return (await api(`dlq/${queue}/messages?${new URLSearchParams({ limit: "1000", ...filter })}`)).messages;
}

/**
 * Publishes tasks that fail at once, and waits until they are dead letters.
 * @param {object[]} tasks
 */
export async function addLetters(tasks) {
  const expected = (await letters()).length + tasks.length;
  await send(tasks.map((task) => ({ fail: { reason: "invalid" }, ...task })));
  await eventually(`${expected} letters`, async () => (await letters()).length === expected);
}

/** @param {object[]} tasks Each becomes a dead letter before the next is sent. */
export async function addLettersInOrder(tasks) {
  for (const task of tasks) await addLetters([task]);
}

/**
 * Waits until history has this many tasks that match.
 * @param {number} count
 * @param {Record<string, string>} filter
 */
export function waitForTasks(count, filter) {
  const query = new URLSearchParams(filter);
  return eventually(`${count} tasks with ${query}`, async () => {
    return (await api(`queues/${queue}/tasks?${query}`)).total === count;
  });
}

/**
 * Uploads a file of the test's folder as a version of the plugin, and returns the version.
 * @param {string} name
 */
export async function upload(name) {
  return (await api(`plugins/test/versions?label=${name}`, readFileSync(join(folder, name)))).version;
}

/**
 * Creates a file that a task's `fail.unless` names, so that the task succeeds from now on.
 * @param {string} name
 */
export function mend(name) {
  mkdirSync(join(folder, "files"), { recursive: true });
  writeFileSync(join(folder, "files", name), "");
}

/**
 * Has tests/dashboard.rs do something that a script cannot, such as to stop the host.
 * @param {string} request
 */
export async function askTest(request) {
  console.log(request);
  process.stdin.resume();
  await once(process.stdin, "data");
  process.stdin.pause();
}
