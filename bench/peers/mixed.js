// A worker that does the same four kinds of work as plugins/bench-mixed, with amqplib and pg.
//
// Usage: node mixed.js SETTINGS_JSON
// bench/driver/mixed.py gives it the same limits as Wharfage. A failure ends the process.
import http from "node:http";
import { finished } from "node:stream/promises";

import amqplib from "amqplib";
import pg from "pg";

/**
 * @typedef {object} Settings
 * @property {string} queue
 * @property {string} followUpQueue
 * @property {string} api
 * @property {string} flightsUrl
 * @property {string} keysUrl
 * @property {number} prefetch
 * @property {number} concurrency
 * @property {number} flightsConnections
 * @property {number} keysConnections
 */

/**
 * @typedef {object} Task
 * @property {string} type
 * @property {string} partnerCode
 * @property {string} aircraftId
 * @property {string} logId
 * @property {string} logFileName
 */

// A key that never expires has the largest BIGINT as its expiry, as it does in Wharfage's store.
const NEVER = "9223372036854775807";
const INSERT_FLIGHT = "INSERT INTO flights (log_id, aircraft_id, file_name) VALUES ($1, $2, $3)";
const READ_KEY = "SELECT value FROM worker_keys WHERE scope = $1 AND name = $2 AND expires_at > $3";
const WRITE_KEY = `INSERT INTO worker_keys VALUES ($1, $2, $3, $4)
  ON CONFLICT (scope, name) DO UPDATE SET value = $3, expires_at = $4`;
const FOLLOW_UP_OPTIONS = { persistent: true, mandatory: true, contentType: "application/json" };

/** @type {Settings} */
const settings = JSON.parse(process.argv[2] ?? "");
const api = new URL(settings.api);
const agent = new http.Agent({ keepAlive: true, noDelay: true });
const flights = new pg.Pool({ connectionString: settings.flightsUrl, max: settings.flightsConnections });
const keys = new pg.Pool({ connectionString: settings.keysUrl, max: settings.keysConnections });
// Publishing has a connection of its own, so that its flow control cannot delay acknowledgements.
const publisher = await (await connect()).createConfirmChannel();
const consumer = await (await connect()).createChannel();

let freeSlots = settings.concurrency;
/** @type {((value?: unknown) => void)[]} */
const waitingForSlot = [];

function connect() {
  return amqplib.connect(process.env.AMQP_URL ?? "", { noDelay: true });
}

/**
 * Runs `work` once fewer than `concurrency` others are running.
 *
 * Wharfage frees a task's slot before it writes keys or publishes, so those steps take no slot here.
 *
 * @template T
 * @param {() => Promise<T>} work
 */
async function inSlot(work) {
  if (freeSlots > 0) freeSlots--;
  else await new Promise((resolve) => waitingForSlot.push(resolve));
  const result = await work();
  const next = waitingForSlot.shift();
  if (next) next();
  else freeSlots++;
  return result;
}

/** @param {Task} task */
async function callApi(task) {
  const options = { agent, host: api.hostname, port: api.port, path: `${api.pathname}/${task.partnerCode}` };
  /** @type {http.IncomingMessage} */
  const response = await new Promise((resolve, reject) => http.get(options, resolve).on("error", reject));
  if (response.statusCode !== 200) throw new Error(`the API answered ${response.statusCode}`);
  await finished(response.resume());
}

/**
 * A lone statement is a transaction of its own, and PostgreSQL commits it before it answers.
 *
 * @param {Task} task
 */
function insertFlight(task) {
  const values = [task.logId, task.aircraftId, task.logFileName];
  // pg prepares a statement that has a name only once on each connection.
  return flights.query({ name: "insert flight", text: INSERT_FLIGHT, values });
}

/**
 * Adds one to the number that the aircraft's key holds.
 *
 * @param {Task} task
 */
async function countFlight(task) {
  const key = [task.partnerCode, task.aircraftId];
  const { rows } = await inSlot(() => keys.query({ name: "read key", text: READ_KEY, values: [...key, Date.now()] }));
  const count = rows.length > 0 ? JSON.parse(rows[0].value.toString()) : 0;
  const value = Buffer.from(JSON.stringify(count + 1));
  await keys.query({ name: "write key", text: WRITE_KEY, values: [...key, value, NEVER] });
}

/**
 * Resolves once the broker has confirmed the follow-up.
 *
 * @param {Task} task
 */
function publishFollowUp(task) {
  const body = Buffer.from(JSON.stringify({ type: "FOLLOW_UP", logId: task.logId }));
  return new Promise((resolve, reject) => {
    publisher.sendToQueue(settings.followUpQueue, body, FOLLOW_UP_OPTIONS, (error, confirm) =>
      error ? reject(error) : resolve(confirm),
    );
  });
}

/** @param {Task} task */
function handle(task) {
  if (!task.logId.startsWith("log_")) throw new Error("that is no log");
  switch (task.type) {
    case "CALL":
      return inSlot(() => callApi(task));
    case "INSERT":
      return inSlot(() => insertFlight(task));
    case "COUNT":
      return countFlight(task);
    case "PUBLISH":
      return publishFollowUp(task);
    default:
      throw new Error(`${task.type} is no task type`);
  }
}

publisher.on("return", () => {
  throw new Error("a follow-up reached no queue");
});
await consumer.prefetch(settings.prefetch);
await consumer.consume(settings.queue, async (message) => {
  if (!message) throw new Error("the queue is gone");
  await handle(JSON.parse(message.content.toString()));
  consumer.ack(message);
});
