// Durable keys, with `allow.kv`. They are private to the plugin and the task's partner.

import * as host from "wharfage:plugin/kv@1.0.0";

import { bytes, call, millis } from "./failure.js";

/**
 * @param {string} key
 * @returns {Uint8Array | undefined}
 */
export const getBytes = (key) => call(() => host.get(key));

/**
 * A key's value as text.
 * @param {string} key
 */
export function get(key) {
  const value = getBytes(key);
  return value && new TextDecoder().decode(value);
}

/**
 * Sets a key, for `ttlMs` or for ever, if the task succeeds. This run sees the value at once.
 * @param {string} key
 * @param {string | Uint8Array} value
 * @param {number} [ttlMs]
 */
export const set = (key, value, ttlMs) => call(() => host.set(key, bytes(value), millis(ttlMs)));

/**
 * Deletes a key, if the task succeeds.
 * @param {string} key
 */
export const remove = (key) => call(() => host.delete(key));

/**
 * Writes at once if the key holds `expected`, and says whether it did. The write outlives a failure.
 * @param {string} key
 * @param {string | Uint8Array | undefined} expected
 * @param {string | Uint8Array} value
 * @param {number} [ttlMs]
 * @returns {boolean}
 */
export const swap = (key, expected, value, ttlMs) =>
  call(() =>
    host.swap(
      key,
      expected === undefined || expected === null ? undefined : bytes(expected),
      bytes(value),
      millis(ttlMs),
    ),
  );
