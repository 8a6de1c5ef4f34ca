// Does, while the plugin is built, what the engine would otherwise do in every fresh instance.
//
// The engine creates each built-in class when it is first used. A built plugin is a snapshot of the
// engine, so a class that is used here is ready in every instance. Nothing here calls the host or
// the plugin's own code.

import { log } from "wharfage:plugin/context@1.1.0";

import { defineHandler } from "./exports.js";

/** jco generates bindings, which pass each task to the plugin. This uses the same classes as they do. */
const USE_BUILT_INS = `
  Object.getOwnPropertyNames(globalThis);
  const [[buffer]] = [[new ArrayBuffer(8)]];
  new DataView(buffer.slice(0)).getBigInt64(0);
  return (async () => await new Uint8Array(buffer))();
`;

// The bindings have their own copy of each built-in class. `log` is one of their functions, so its
// constructor makes a function that runs among those copies.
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
