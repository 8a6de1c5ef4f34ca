// The databases that `allow.sql` grants. A run has one transaction in each, committed only if the task succeeds.
//
// Parameters are written $1, $2 and so on. A statement that fails is undone, and throws a HostError: a lost database is
// `infrastructure`, a value that does not fit is `validation`, and a broken constraint (kind "conflict") is `processing`.

import * as host from "wharfage:plugin/sql@1.0.0";

import { HostError, call } from "./failure.js";

/**
 * Returns the number of rows changed.
 * @param {string} database
 * @param {string} statement
 * @param {unknown[]} [params] An array is an array where PostgreSQL needs one. Elsewhere it goes as JSON, as an object does.
 */
export function execute(database, statement, params = []) {
  return Number(run(() => host.execute(database, statement, params.map(write))));
}

/**
 * Returns each row by its columns' names in lower case. An integer too large for a number is a bigint.
 * @param {string} database
 * @param {string} statement
 * @param {unknown[]} [params]
 * @returns {Record<string, any>[]}
 */
export function query(database, statement, params = []) {
  const { columns, rows } = run(() => host.query(database, statement, params.map(write)));
  return rows.map((row) => Object.fromEntries(row.map((value, place) => [columns[place]?.toLowerCase(), read(value)])));
}

/**
 * @template T
 * @param {() => T} work
 */
function run(work) {
  try {
    return call(work);
  } catch (error) {
    if (error instanceof HostError) {
      if (error.kind === "unavailable" || error.kind === "timed-out") error.category = "infrastructure";
      // SQLSTATE class 22 is "data exception".
      if (error.kind === "invalid" && !error.code?.startsWith("22")) error.category = "processing";
    }
    throw error;
  }
}

/**
 * @param {unknown} param
 * @returns {host.Value}
 */
function write(param) {
  if (param === null || param === undefined) return { tag: "null" };
  if (typeof param === "string") return { tag: "text", val: param };
  if (typeof param === "boolean") return { tag: "boolean", val: param };
  if (typeof param === "number" && !Number.isSafeInteger(param)) return { tag: "real", val: param };
  if (typeof param === "number" || typeof param === "bigint") {
    const val = BigInt(param);
    return BigInt.asIntN(64, val) === val ? { tag: "integer", val } : { tag: "decimal", val: String(val) };
  }
  if (param instanceof Uint8Array) return { tag: "blob", val: param };
  if (param instanceof Date) return { tag: "timestamp", val: param.toISOString() };
  return { tag: "json", val: JSON.stringify(param, (_, item) => (typeof item === "bigint" ? String(item) : item)) };
}

/** @param {host.Value} value */
function read(value) {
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
