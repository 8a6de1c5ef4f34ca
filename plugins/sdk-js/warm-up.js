// Does, while the plugin is built, what the engine would otherwise do in every fresh instance.
//
// The engine creates each built-in class when it is first used. A built plugin is a snapshot of the
// engine, so a class that is used here is ready in every instance. Nothing here calls the host or
// the plugin's own code.

import { log } from "wharfage:plugin/context@1.1.0";

import { defineHandler } from "./exports.js";

/** This uses what the code that passes a task to the plugin uses. */
const USE_BUILT_INS = `
  Object.getOwnPropertyNames(globalThis);
  const [[buffer]] = [[new ArrayBuffer(8)]];
  new DataView(buffer.slice(0)).getBigInt64(0);
  return (async () => await new Uint8Array(buffer))();
`;

// That code has built-in classes of its own, which can be reached only through a host's function.
log.constructor(USE_BUILT_INS)();

defineHandler(async (task) => void task.field("a.b", "string")).handle({
  id: "",
  taskType: "",
  queue: "",
  attempt: 1,
  maxAttempts: 1,
  timeoutMs: 1n,
  properties: [["exchange", ""]],
  headers: [],
  body: new TextEncoder().encode('{"a": {"b": "c"}}'),
});
