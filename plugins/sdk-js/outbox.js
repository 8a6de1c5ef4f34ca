// Sends messages, replies and mail, which `allow.publish`, `allow.reply` and `allow.mail` grant.
//
// The host holds them until the handler has succeeded, and sends nothing if the handler fails.

import { call } from "./failure.js";
import * as host from "./host.js";
import { bytes, millis } from "./values.js";

const JSON_PROPERTIES = { "content-type": "application/json" };

/**
 * Sends `value` to a queue as JSON. The message leaves only after the handler has succeeded.
 * @param {string} queue
 * @param {unknown} value
 * @param {object} [options]
 * @param {number} [options.delayMs] The message's task starts only after this long. The queue must
 *   then be one that the host consumes.
 */
export function send(queue, value, { delayMs } = {}) {
  publish({ routingKey: queue, body: JSON.stringify(value), properties: JSON_PROPERTIES, delayMs });
}

/**
 * Answers the caller that the task's `reply-to` property names, once the handler has succeeded. The
 * reply has the task's `correlation-id`, and is dropped if the caller has gone.
 * @param {unknown} value A Uint8Array is sent as it is, and any other value as JSON.
 * @param {object} [options]
 * @param {Record<string, string>} [options.properties]
 * @param {Record<string, string>} [options.headers]
 */
export function reply(value, { properties = {}, headers = {} } = {}) {
  const isJson = !(value instanceof Uint8Array);
  const body = bytes(isJson ? JSON.stringify(value) : value);
  const allProperties = isJson ? { ...JSON_PROPERTIES, ...properties } : properties;
  call(() => host.reply(Object.entries(allProperties), Object.entries(headers), body));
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
 * @param {number} [message.delayMs] This is as for `send`.
 */
export function publish({ exchange = "", routingKey, body, properties = {}, headers = {}, delayMs }) {
  const message = {
    exchange,
    routingKey,
    properties: Object.entries(properties),
    headers: Object.entries(headers),
    body: bytes(body),
  };
  const delay = millis(delayMs);
  call(() => (delay === undefined ? host.publish(message) : host.publishDelayed(message, delay)));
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
