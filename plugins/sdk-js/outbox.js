// Messages and mail, to what `allow.publish` and `allow.mail` grant. They are sent only once the handler has succeeded.

import * as host from "wharfage:plugin/outbox@1.0.0";

import { bytes, call } from "./failure.js";

/**
 * Sends `value` as JSON to a queue.
 * @param {string} queue
 * @param {unknown} value
 */
export function send(queue, value) {
  publish({ routingKey: queue, body: JSON.stringify(value), properties: { "content-type": "application/json" } });
}

/**
 * Properties are such as content-type, correlation-id and type.
 * @param {{exchange?: string, routingKey: string, body: string | Uint8Array, properties?: Record<string, string>,
 *   headers?: Record<string, string>}} message
 */
export function publish({ exchange = "", routingKey, body, properties = {}, headers = {} }) {
  const fields = { properties: Object.entries(properties), headers: Object.entries(headers) };
  call(() => host.publish({ exchange, routingKey, body: bytes(body), ...fields }));
}

/**
 * @param {{to: string | string[], subject: string, text: string, html?: string, replyTo?: string,
 *   attachments?: {name: string, contentType: string, body: string | Uint8Array}[]}} email
 */
export function mail({ to, attachments = [], ...rest }) {
  const files = attachments.map((file) => ({ ...file, body: bytes(file.body) }));
  call(() => host.mail({ ...rest, to: [to].flat(), attachments: files }));
}
