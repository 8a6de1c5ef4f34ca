// Numbers, times and values for people.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {[number, string][]} */
const UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
];

/** @param {number} value */
export const number = (value) => whole.format(value);

/** @param {number} value */
export const brief = (value) => compact.format(value);

/** @param {number} count */
export const letters = (count) => `${number(count)} ${count === 1 ? "letter" : "letters"}`;

/** @param {number} ms */
export function duration(ms) {
  const [size, unit] = UNITS.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Math.round((ms / size) * 10) / 10} ${unit}`;
}

/**
 * To the minute, so that a list does not change at every refresh.
 * @param {string | null} time
 */
export function ago(time) {
  if (time === null) return "unknown";
  const ms = Date.now() - Date.parse(time);
  const [size, unit] = UNITS.find(([size]) => ms >= size && size >= 60_000) ?? [];
  return size ? `${Math.floor(ms / size)} ${unit} ago` : "just now";
}

/** @param {string | number} time */
export const exactly = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });

/** @param {number} time */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** @param {unknown} value */
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {string} words */
export const sentence = (words) => words.charAt(0).toUpperCase() + words.slice(1);
