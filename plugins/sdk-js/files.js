// Reading from the folders that `allow.files` mounts.

import * as host from "wharfage:plugin/files@1.0.0";

import { call } from "./failure.js";

const CHUNK = 256 << 10;

/**
 * A file in pieces, so that its size does not count against the plugin's memory.
 * @param {string} mount
 * @param {string} path
 * @returns {Generator<Uint8Array>}
 */
export function* chunks(mount, path) {
  for (let offset = 0n; ;) {
    const chunk = call(() => host.read(mount, path, offset, CHUNK));
    if (chunk.length === 0) return;
    offset += BigInt(chunk.length);
    yield chunk;
  }
}

/**
 * The whole of a file. One that is not there is `transient`.
 * @param {string} mount
 * @param {string} path
 */
export function read(mount, path) {
  const pieces = [...chunks(mount, path)];
  const whole = new Uint8Array(pieces.reduce((size, piece) => size + piece.length, 0));
  pieces.reduce((offset, piece) => (whole.set(piece, offset), offset + piece.length), 0);
  return whole;
}

/**
 * The whole of a file in UTF-8.
 * @param {string} mount
 * @param {string} path
 */
export const readText = (mount, path) => new TextDecoder().decode(read(mount, path));
