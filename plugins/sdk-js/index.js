// The SDK for writing Wharfage plugins in JavaScript and TypeScript.
//
// A plugin's index.js exports `handler` (see `defineHandler`), `classifier` (see
// `defineClassifier`) or both. Import each capability from its own module in this folder: files.js,
// kv.js, outbox.js or sql.js. Make HTTP requests with `fetch`, and check the responses with
// http.js. testing.js has a fake host for unit tests. All durations are in milliseconds.

export * as context from "./context.js";
export { defineClassifier, defineHandler, deferred, skipped } from "./exports.js";
export { Failure, HostError } from "./failure.js";
export { Task } from "./task.js";
