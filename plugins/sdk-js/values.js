// Converts a plugin's values to the types that plugin.wit requires. Only the SDK needs this module.

const MAX_MILLIS = 2 ** 53;

/**
 * Converts a duration to whole milliseconds. A negative duration becomes zero.
 * @param {number | undefined | null} ms
 * @returns {bigint | undefined}
 */
export function millis(ms) {
  if (ms === undefined || ms === null) return undefined;
  if (Number.isNaN(Number(ms))) throw new TypeError(`expected milliseconds, not ${ms}`);
  const clamped = Math.min(Math.max(Number(ms), 0), MAX_MILLIS);
  return BigInt(Math.round(clamped));
}

/**
 * Converts a string, an ArrayBuffer or a view of one to bytes. A string is encoded as UTF-8.
 * @param {unknown} value
 */
export function bytes(value) {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  throw new TypeError(`expected a string or bytes, not ${typeof value}; JSON.stringify it`);
}
