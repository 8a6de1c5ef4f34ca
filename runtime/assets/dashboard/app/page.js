// What every screen is given: who is looking, at which address, and a way to read from the host.

import * as paths from "../api/paths.js";
import { currentAddress } from "../lib/address.js";

/** @import { Read, Reader } from "../api/reader.js" */
/** @import { Caller, Overview, Queue, Queues } from "../api/types/host.js" */
/** @import { Address } from "../lib/address.js" */
/** @import { Session } from "./session.js" */

/**
 * @typedef {object} Page
 * @property {Session} session
 * @property {Reader["read"]} read
 * @property {Address} address
 * @property {Caller} caller
 * @property {boolean} isPartner
 * @property {Queue[]} queues A partner has only the queues that have something for it.
 * @property {Queue | undefined} queue This is the queue that the address names.
 * @property {Read<Overview>} overview
 */

/** @typedef {Page & {queue: Queue}} QueuePage */

/**
 * @param {Session} session
 * @param {Queues} reply
 * @returns {Page}
 */
export function makePage(session, { caller, queues }) {
  const address = currentAddress();
  const overview = session.reader.read(paths.overview);
  const isPartner = caller.role === "partner";
  const ownQueues = new Set(overview.data?.queues.map(({ name }) => name));
  return {
    session,
    read: (path, options) => session.reader.read(path, options),
    address,
    caller,
    isPartner,
    queues: queues.filter(({ name }) => !isPartner || ownQueues.has(name)),
    queue: queues.find(({ name }) => name === address.queue),
    overview,
  };
}

/**
 * Returns a queue's figures, if they have loaded.
 * @param {Page} page
 * @param {string} queue
 */
export const figuresOf = (page, queue) => page.overview.data?.queues.find(({ name }) => name === queue);
