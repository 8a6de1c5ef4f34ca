// A durable key-value store, which the plugin's `allow.kv` setting grants.
//
// Keys are private to the plugin and to the task's partner. A call that fails throws a `HostError`.

import { call } from "./failure.js";
import * as host from "./host.js";
import { bytes, millis } from "./values.js";

/**
 * Returns a key's value as bytes, or undefined if the key is not set.
 * @param {string} key
 * @returns {Uint8Array | undefined}
 */
export const getBytes = (key) => call(() => host.get(key));

/**
 * Returns a key's value as UTF-8 text, or undefined if the key is not set.
 * @param {string} key
 * @returns {string | undefined}
 */
export function get(key) {
  const value = getBytes(key);
  return value && new TextDecoder().decode(value);
}

/**
 * Sets a key. This run sees the new value at once, but it is stored only if the task succeeds.
 * @param {string} key
 * @param {string | Uint8Array} value
 * @param {number} [ttlMs] The key expires after this long. By default it never expires.
 */
export const set = (key, value, ttlMs) => call(() => host.set(key, bytes(value), millis(ttlMs)));

/**
 * Deletes a key. The deletion is stored only if the task succeeds.
 * @param {string} key
 */
export const remove = (key) => call(() => host.delete(key));

/**
 * Sets a key only if it now holds `expected`, and returns whether the key was set.
 *
 * Unlike `set`, this stores the value at once, and the value stays even if the task then fails. Use
 * it to record something that has already happened elsewhere, such as the rotation of a token.
 * @param {string} key
 * @param {string | Uint8Array | undefined} expected Pass undefined if the key must be unset.
 * @param {string | Uint8Array} value
 * @param {number} [ttlMs] The key expires after this long. By default it never expires.
 * @returns {boolean}
 */
export function swap(key, expected, value, ttlMs) {
  const expectedBytes = expected === undefined || expected === null ? undefined : bytes(expected);
  return call(() => host.swap(key, expectedBytes, bytes(value), millis(ttlMs)));
}
