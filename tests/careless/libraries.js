// Uses the libraries that authors know. libraries-js.toml has the cases.

import axios from "axios";
import { z } from "zod";

import * as http from "./sdk/http.js";
import * as outbox from "./sdk/outbox.js";

const API = "https://api.example.com/a";
const headers = { Authorization: "Bearer abc", "X-Api-Key": "def", "X-Trace": "1" };
const Order = z.object({ lines: z.array(z.object({ count: z.number() })) });

export async function use_client(task) {
  if (task.json().client === "axios") return outbox.send("picking", (await axios.post(API, "hello", { headers })).data);
  const response = await http.ok(fetch(API, { method: "POST", body: "hello", headers }));
  outbox.send("picking", await response.text());
}

export async function choose_redirects() {
  const manual = await fetch(new Request(API, { redirect: "manual" }).clone());
  const refused = await fetch(API, { redirect: "error" }).catch((error) => error.name);
  const followed = await fetch(API, { method: "PUT", body: new URLSearchParams({ a: "b" }) });
  outbox.reply([manual.status, refused, followed.url, followed.redirected]);
}

export function parse_with_zod(task) {
  Order.parse(task.json());
}

export function parse_with_task(task) {
  task.parse(Order);
}

export function show_clock_and_randomness() {
  outbox.send("picking", [new Date(), new Date().getUTCFullYear()]);
  outbox.send("picking", [Math.random(), crypto.randomUUID()]);
}

export function throw_issues(task) {
  throw Object.assign(new Error("the sync failed"), { issues: task.json().issues });
}

export async function send_a_clone() {
  const original = new Request(API, { method: "POST", body: "hello", headers });
  const clone = original.clone();
  await fetch(clone);
  await fetch(original);
  outbox.send("picking", clone instanceof Request);
}

const traces = [];

/** Publishes the traces that earlier runs left in each place, and then leaves its own. */
export function leave_traces(task) {
  outbox.send(task.json().to, [traces.length, globalThis.traces ?? 0, Math.traces ?? 0]);
  // This is more than the instance starts with, so its memory must grow.
  traces.push(new Uint8Array(8 << 20).fill(1));
  globalThis.traces = traces.length;
  Math.traces = traces.length;
}
