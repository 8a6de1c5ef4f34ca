// Tests of the fake host.

import { expect, test } from "vitest";

import { handler } from "./index.js";
import * as files from "./sdk/files.js";
import { Failure, defineHandler } from "./sdk/index.js";
import * as kv from "./sdk/kv.js";
import * as outbox from "./sdk/outbox.js";
import * as sql from "./sdk/sql.js";
import { FakeHost, task } from "./sdk/testing.js";

const API = "https://api.example.com/a";

test.each(["fetch", "axios"])("%s is answered, and fails as on the real host", async (client) => {
  const host = new FakeHost();
  host.respond("POST", API, new Response("hello"));
  host.respond("POST", API, new Response("", { status: 503 }));
  const run = () => host.run(handler, task({ do: "use_client", client }));

  await run();

  expect(host.published[0].json()).toBe("hello");
  await expect(run()).rejects.toMatchObject({ category: "partner_api", code: "http_503" });
  await expect(run()).rejects.toThrow(`no response for POST ${API}`);
});

test("a handler cannot hide a request that had no response", async () => {
  const hiding = defineHandler(async () => void (await fetch(API).catch(() => {})));

  await expect(new FakeHost().run(hiding, task({}))).rejects.toThrow("no response for GET");
});

test("only a run that succeeds leaves its effects", async () => {
  const useEverything = defineHandler(({ attempt }) => {
    kv.set("set", files.read("texts", "a.txt"));
    kv.swap("swapped", undefined, "yes");
    outbox.reply(sql.query("books", "SELECT total", [7]));
    outbox.mail({ to: "a@example.com", subject: "Hello", text: "" });
    if (attempt === 1) throw new Failure("not yet");
  });
  const host = new FakeHost({ files: { "texts/a.txt": "text" } });
  host.answerSql("SELECT", [{ total: 1 }]);
  host.answerSql("SELECT", [{ total: 2 }]);
  const run = (attempt) => host.run(useEverything, task({}, { attempt, properties: { "reply-to": "caller" } }));
  const left = () => [host.keys, host.replies.map((reply) => reply.json()), host.mail.length, host.statements.length];

  await expect(run(1)).rejects.toThrow("not yet");
  expect(left()).toEqual([{ swapped: "yes" }, [], 0, 0]);

  await run(2);
  expect(left()).toEqual([{ set: "text", swapped: "yes" }, [[{ total: 2 }]], 1, 1]);
});

test("a header can have any name", async () => {
  const headers = JSON.parse('{"a": "1", "__proto__": "2", "b": "3"}');
  const publishHeaders = defineHandler((received) => void outbox.send("picking", Object.entries(received.headers)));
  const host = new FakeHost();

  await host.run(publishHeaders, task({}, { headers }));

  expect(host.published[0].json()).toEqual(Object.entries(headers));
});
