// Reads files from the folders that the plugin's `allow.files` setting mounts.

import { call } from "./failure.js";
import * as host from "./host.js";

const CHUNK_BYTES = 256 * 1024;

/**
 * Reads a file one chunk at a time, so that it does not have to fit in the plugin's memory.
 * @param {string} mount This is the name of a folder in `allow.files`.
 * @param {string} path The path is relative to that folder.
 * @returns {Generator<Uint8Array>}
 * @throws {HostError} The category is `transient` if the file does not exist.
 */
export function* chunks(mount, path) {
  let offset = 0n;
  while (true) {
    const chunk = call(() => host.read(mount, path, offset, CHUNK_BYTES));
    if (chunk.length === 0) return;
    offset += BigInt(chunk.length);
    yield chunk;
  }
}

/**
 * Reads a whole file as bytes.
 * @param {string} mount This is the name of a folder in `allow.files`.
 * @param {string} path The path is relative to that folder.
 * @throws {HostError} The category is `transient` if the file does not exist.
 */
export function read(mount, path) {
  const allChunks = [...chunks(mount, path)];
  const size = allChunks.reduce((sum, chunk) => sum + chunk.length, 0);
  const contents = new Uint8Array(size);
  let offset = 0;
  for (const chunk of allChunks) {
    contents.set(chunk, offset);
    offset += chunk.length;
  }
  return contents;
}

/**
 * Reads a whole file as UTF-8 text.
 * @param {string} mount This is the name of a folder in `allow.files`.
 * @param {string} path The path is relative to that folder.
 * @throws {HostError} The category is `transient` if the file does not exist.
 */
export const readText = (mount, path) => new TextDecoder().decode(read(mount, path));
