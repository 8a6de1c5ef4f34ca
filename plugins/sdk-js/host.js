// The host's functions, as they are outside the sandbox. Each passes its call on to the fake host
// of the test that is running. In a built plugin, bundle.js puts the real host in this file's place.

/**
 * The functions of plugin.wit, apart from those of `http`.
 * @typedef {Omit<typeof import("wharfage:plugin/context@1.1.0"), "nowMs" | "randomBytes">
 *   & typeof import("wharfage:plugin/files@1.1.0")
 *   & typeof import("wharfage:plugin/kv@1.1.0")
 *   & typeof import("wharfage:plugin/outbox@1.1.0")
 *   & typeof import("wharfage:plugin/sql@1.1.0")} Calls
 */

/** @type {{calls?: Calls}} */
export const current = {};

const forwarders = /** @type {Calls} */ (
  new Proxy(current, {
    get(_, /** @type {keyof Calls} */ name) {
      return (/** @type {unknown[]} */ ...args) => {
        if (!current.calls) throw new Error("there is no host outside the sandbox; use FakeHost of sdk/testing.js");
        return Reflect.apply(current.calls[name], undefined, args);
      };
    },
  })
);

export const { log, setting, stage, annotate, size, read, get, set, swap, execute, query } = forwarders;
export const { publish, publishDelayed, reply, mail } = forwarders;

// `delete` is a keyword, so it cannot be declared under that name.
const remove = forwarders.delete;
export { remove as delete };
