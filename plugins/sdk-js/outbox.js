// Sends messages and mail to the destinations that `allow.publish` and `allow.mail` grant.
//
// The host holds them until the handler has succeeded, and sends nothing if the handler fails.

import * as host from "wharfage:plugin/outbox@1.0.0";

import { call } from "./failure.js";
import { bytes } from "./values.js";

/**
 * Sends `value` to a queue as JSON. The message leaves only after the handler has succeeded.
 * @param {string} queue
 * @param {unknown} value
 */
export function send(queue, value) {
  publish({ routingKey: queue, body: JSON.stringify(value), properties: { "content-type": "application/json" } });
}

/**
 * Publishes a message to an exchange. The message leaves only after the handler has succeeded.
 * @param {object} message
 * @param {string} [message.exchange] If you leave this out, the message goes to the default
 *   exchange, where the routing key is the name of a queue.
 * @param {string} message.routingKey
 * @param {string | Uint8Array} message.body
 * @param {Record<string, string>} [message.properties] These are AMQP properties, such as
 *   `content-type`, `correlation-id` and `type`.
 * @param {Record<string, string>} [message.headers]
 */
export function publish({ exchange = "", routingKey, body, properties = {}, headers = {} }) {
  const message = {
    exchange,
    routingKey,
    properties: Object.entries(properties),
    headers: Object.entries(headers),
    body: bytes(body),
  };
  call(() => host.publish(message));
}

/**
 * Sends an email from the address in the host's `mail.from` setting. The email leaves only after
 * the handler has succeeded.
 * @param {object} email
 * @param {string | string[]} email.to
 * @param {string} email.subject
 * @param {string} email.text This is the body in plain text.
 * @param {string} [email.html] This is the same body in HTML.
 * @param {string} [email.replyTo]
 * @param {{name: string, contentType: string, body: string | Uint8Array}[]} [email.attachments]
 */
export function mail({ to, attachments = [], ...otherFields }) {
  const recipients = [to].flat();
  const files = attachments.map((file) => ({ ...file, body: bytes(file.body) }));
  call(() => host.mail({ ...otherFields, to: recipients, attachments: files }));
}
