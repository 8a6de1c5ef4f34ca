// Runs SQL in the databases that the plugin's `allow.sql` setting grants.
//
// A run has one transaction in each database, which the host commits only if the task succeeds.

import { HostError, call } from "./failure.js";
import * as host from "./host.js";
import { fromSqlValue, toSqlValue } from "./sql-values.js";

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
