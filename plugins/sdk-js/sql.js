// Runs SQL in the databases that the plugin's `allow.sql` setting grants.
//
// A run has one transaction in each database, which the host commits only if the task succeeds.

import * as host from "wharfage:plugin/sql@1.0.0";

import { HostError, call } from "./failure.js";

/** Every SQLSTATE that starts with these digits is a "data exception". */
const DATA_EXCEPTION_CLASS = "22";

/**
 * Runs one statement, and returns the number of rows that it changed. The change is committed only
 * if the task succeeds.
 *
 * A statement that fails is undone, and throws a `HostError`:
 *
 * - A lost database is `infrastructure`.
 * - A value that does not fit its column is `validation`.
 * - A broken constraint (whose `kind` is "conflict") or a wrong statement is `processing`.
 *
 * @example
 * sql.execute("books", "INSERT INTO invoices VALUES ($1, $2)", [id, cents]);
 *
 * @param {string} database This is the name of a database in `allow.sql`.
 * @param {string} statement Write its parameters as $1, $2 and so on.
 * @param {unknown[]} [params] An object is sent as JSON. So is an array, except where a PostgreSQL
 *   statement needs an SQL array.
 * @returns {number}
 */
export function execute(database, statement, params = []) {
  return Number(callDatabase(() => host.execute(database, statement, params.map(toSqlValue))));
}

/**
 * Runs one statement, and returns its rows. Parameters and errors are the same as for `execute`.
 *
 * Each row is an object whose keys are the column names in lower case. An integer that is too large
 * for a number is returned as a bigint.
 * @param {string} database This is the name of a database in `allow.sql`.
 * @param {string} statement Write its parameters as $1, $2 and so on.
 * @param {unknown[]} [params]
 * @returns {Record<string, any>[]}
 */
export function query(database, statement, params = []) {
  const { columns, rows } = callDatabase(() => host.query(database, statement, params.map(toSqlValue)));
  return rows.map((row) => {
    const entries = row.map((value, index) => [columns[index]?.toLowerCase(), fromSqlValue(value)]);
    return Object.fromEntries(entries);
  });
}

/**
 * Makes a call to the host, and gives its error the category that suits a database.
 * @template T
 * @param {() => T} hostCall
 * @returns {T}
 */
function callDatabase(hostCall) {
  try {
    return call(hostCall);
  } catch (error) {
    if (error instanceof HostError) {
      if (error.kind === "unavailable" || error.kind === "timed-out") error.category = "infrastructure";
      // Only bad data is the message's fault. Any other invalid statement is the plugin's fault.
      if (error.kind === "invalid" && !error.code?.startsWith(DATA_EXCEPTION_CLASS)) error.category = "processing";
    }
    throw error;
  }
}

/**
 * @param {unknown} param
 * @returns {host.Value}
 */
function toSqlValue(param) {
  if (param === null || param === undefined) return { tag: "null" };
  if (typeof param === "string") return { tag: "text", val: param };
  if (typeof param === "boolean") return { tag: "boolean", val: param };
  if (typeof param === "number" && !Number.isSafeInteger(param)) return { tag: "real", val: param };
  if (typeof param === "number" || typeof param === "bigint") {
    const integer = BigInt(param);
    const fitsIn64Bits = BigInt.asIntN(64, integer) === integer;
    return fitsIn64Bits ? { tag: "integer", val: integer } : { tag: "decimal", val: String(integer) };
  }
  if (param instanceof Uint8Array) return { tag: "blob", val: param };
  if (param instanceof Date) return { tag: "timestamp", val: param.toISOString() };
  return { tag: "json", val: JSON.stringify(param, bigintAsString) };
}

/**
 * A replacer for `JSON.stringify`, which would otherwise throw on a bigint.
 * @param {string} _key
 * @param {unknown} value
 */
function bigintAsString(_key, value) {
  return typeof value === "bigint" ? String(value) : value;
}

/** @param {host.Value} value */
function fromSqlValue(value) {
  switch (value.tag) {
    case "null":
      return null;
    case "integer":
      return Number.isSafeInteger(Number(value.val)) ? Number(value.val) : value.val;
    case "timestamp":
      return new Date(value.val);
    case "json":
      return JSON.parse(value.val);
    default:
      return value.val;
  }
}
