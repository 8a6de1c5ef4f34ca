// Write Wharfage plugins in JavaScript. A plugin's index.js exports `handler`, `classifier` or both.
// Each capability has a module beside this one, and HTTP is `fetch`. Times are in milliseconds.

export * as context from "./context.js";
export { defineClassifier, defineHandler, deferred, skipped } from "./exports.js";
export { Failure, HostError } from "./failure.js";
export { Task } from "./task.js";
