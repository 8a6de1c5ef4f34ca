// Converts between JavaScript's values and the SQL values of plugin.wit.

/** @typedef {import("wharfage:plugin/sql@1.1.0").Value} Value */

/**
 * @param {unknown} param
 * @returns {Value}
 */
export function toSqlValue(param) {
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

/** @param {Value} value */
export function fromSqlValue(value) {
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
