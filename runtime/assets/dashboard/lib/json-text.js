// Works on JSON as text. `JSON.parse` would round long numbers, reorder some keys and drop repeated
// ones, and a message must be shown and edited as it was written. Each function takes valid JSON.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
const INDENT = "  ";
/** Deeper levels get no further indent, so that a deeply nested body cannot grow without bound. */
const MAX_INDENTS = 40;

/** @param {string | undefined} token */
const opens = (token) => token === "{" || token === "[";

/** @param {string | undefined} token */
const closes = (token) => token === "}" || token === "]";

/**
 * Splits the inside of an object or an array at its own commas and colons.
 * @param {string} json
 */
function split(json) {
  const parts = [];
  let depth = 0;
  let start = 0;
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (closes(token)) depth -= 1;
    const isBoundary = depth === 0 || (depth === 1 && (token === "," || token === ":"));
    if (isBoundary) {
      parts.push(json.slice(start, index).trim());
      start = index + 1;
    }
    if (opens(token)) depth += 1;
  }
  return parts.filter((part) => part !== "");
}

/**
 * Returns the text of each item of an array. Any other value has no items.
 * @param {string} [json]
 */
export const itemsOf = (json = "") => (json.startsWith("[") ? split(json) : []);

/**
 * Returns the text of each member of an object. Any other value has no members.
 * @param {string} [json]
 */
export function membersOf(json = "") {
  const parts = json.startsWith("{") ? split(json) : [];
  /** @type {Map<string, string>} */
  const members = new Map();
  for (let index = 0; index < parts.length; index += 2) {
    members.set(unquote(parts[index] ?? ""), parts[index + 1] ?? "");
  }
  return members;
}

/**
 * Puts each member and each item on a line of its own.
 * @param {string} json
 */
export function indentJson(json) {
  let text = "";
  let depth = 0;
  let previous;
  for (const [token] of json.matchAll(TOKEN)) {
    if (closes(token)) depth -= 1;
    const startsLine = previous === "," || opens(previous) !== closes(token);
    if (startsLine) text += `\n${INDENT.repeat(Math.min(depth, MAX_INDENTS))}`;
    text += token === ":" ? ": " : token;
    if (opens(token)) depth += 1;
    previous = token;
  }
  return text;
}

/**
 * Returns a string without its quotes, and any other value as it is written.
 * @param {string} json
 * @returns {string}
 */
export const unquote = (json) => (json.startsWith('"') ? JSON.parse(json) : json);
