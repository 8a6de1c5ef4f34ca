// Formats numbers, times and other values as text for people to read.

const fullFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

const MINUTE_MS = 60_000;
export const DAY_MS = 86_400_000;

const MILLISECOND = { ms: 1, symbol: "ms" };
const TIME_UNITS = [
  { ms: DAY_MS, symbol: "d" },
  { ms: 3_600_000, symbol: "h" },
  { ms: MINUTE_MS, symbol: "min" },
  { ms: 1000, symbol: "s" },
];

/**
 * Formats a number in full, as in "12,345".
 * @param {number} value
 */
export const formatNumber = (value) => fullFormat.format(value);

/**
 * Formats a number in few characters, as in "12.3K".
 * @param {number} value
 */
export const formatCompact = (value) => compactFormat.format(value);

/** @param {number} count */
export const formatLetterCount = (count) => `${formatNumber(count)} ${count === 1 ? "letter" : "letters"}`;

/**
 * Returns the largest unit that fits into a duration.
 * @param {number} ms
 */
const largestUnit = (ms) => TIME_UNITS.find((unit) => ms >= unit.ms) ?? MILLISECOND;

/**
 * Formats a duration with at most one decimal, as in "1.5 min".
 * @param {number} ms
 */
export function formatDuration(ms) {
  const unit = largestUnit(ms);
  return `${Math.round((ms / unit.ms) * 10) / 10} ${unit.symbol}`;
}

/**
 * Says how long ago a time was, as in "5 min ago". The smallest unit is a minute, so that a list
 * does not change at every refresh.
 * @param {string | null} time
 */
export function formatAge(time) {
  if (time === null) return "unknown";
  const ms = Date.now() - Date.parse(time);
  const unit = largestUnit(ms);
  if (unit.ms < MINUTE_MS) return "just now";
  return `${Math.floor(ms / unit.ms)} ${unit.symbol} ago`;
}

/** @param {string | number} time */
export function formatDateTime(time) {
  return new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
}

/** @param {number} time */
export const formatTimeOfDay = (time) => new Date(time).toLocaleTimeString("en-GB");

/**
 * Returns a string as it is, and any other value as JSON.
 * @param {unknown} value
 */
export const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {unknown} error */
export const errorMessage = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
