// Formats numbers, times and other values as text for people to read.

const fullFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dateTimeFormat = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });
const shortDateTimeFormat = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
const dayFormat = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
const secondFormat = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const minuteFormat = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

const MILLISECOND = { size: 1, symbol: "ms" };
const TIME_UNITS = [
  { size: DAY_MS, symbol: "d" },
  { size: HOUR_MS, symbol: "h" },
  { size: MINUTE_MS, symbol: "min" },
  { size: 1000, symbol: "s" },
];
const BYTE = { size: 1, symbol: "bytes" };
const SIZE_UNITS = [
  { size: 2 ** 30, symbol: "GiB" },
  { size: 2 ** 20, symbol: "MiB" },
  { size: 2 ** 10, symbol: "KiB" },
];

/**
 * Returns text such as "12,345".
 * @param {number} value
 */
export const formatNumber = (value) => fullFormat.format(value);

/**
 * Returns text such as "12.3K".
 * @param {number} value
 */
export const formatCompact = (value) => compactFormat.format(value);

/**
 * Formats a count with its noun, as in "1 letter" and "2 letters".
 * @param {number} count
 * @param {string} noun
 */
export const plural = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} ms */
const timeUnit = (ms) => TIME_UNITS.find((unit) => ms >= unit.size) ?? MILLISECOND;

/**
 * @param {number} value
 * @param {{size: number, symbol: string}} unit
 */
const inUnit = (value, unit) => `${Math.round((value / unit.size) * 10) / 10} ${unit.symbol}`;

/**
 * Returns text such as "1.5 min".
 * @param {number} ms
 */
export const formatDuration = (ms) => inUnit(ms, timeUnit(ms));

/**
 * Returns text such as "1.5 MiB".
 * @param {number} bytes
 */
export const formatBytes = (bytes) => inUnit(bytes, SIZE_UNITS.find((unit) => bytes >= unit.size) ?? BYTE);

/** @param {number} ms */
function wholeUnits(ms) {
  const unit = timeUnit(ms);
  return `${Math.floor(ms / unit.size)} ${unit.symbol}`;
}

/**
 * Says how long ago a time was, as in "5 min ago". The smallest unit is a minute, so that a list
 * does not change every second.
 * @param {string} time
 */
export function formatAge(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < MINUTE_MS ? "just now" : `${wholeUnits(ms)} ago`;
}

/**
 * Says when a task runs next, as in "in 30 s".
 * @param {string} time
 */
export function formatDue(time) {
  const ms = Date.parse(time) - Date.now();
  if (ms < -MINUTE_MS) return `${wholeUnits(-ms)} overdue`;
  return ms < 1000 ? "due now" : `in ${wholeUnits(ms)}`;
}

/**
 * Returns the date, the seconds and the time zone.
 * @param {string | number} time
 */
export const formatDateTime = (time) => dateTimeFormat.format(new Date(time));

/** @param {string | number} time */
export const formatShortDateTime = (time) => shortDateTimeFormat.format(new Date(time));

/**
 * Returns text such as "14:02".
 * @param {string | number} time
 */
export const formatMinute = (time) => minuteFormat.format(new Date(time));

/**
 * Formats a time to the second, with its day unless that is today.
 * @param {string | number} time
 */
export function formatTime(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? secondFormat.format(date) : `${dayFormat.format(date)} ${secondFormat.format(date)}`;
}

/**
 * Gives a text a capital, unless it starts with a name, whose case matters. A first word such as
 * `v3` or `store.url` is taken for a name.
 * @param {string} text
 * @param {(string | null)[]} [names] The text may start with one of these.
 */
export function capitalize(text, names = []) {
  const startsWithName = /^\S*(\d|[_./]\w)/.test(text) || names.some((name) => name && text.startsWith(name));
  return startsWithName ? text : text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * Makes a sentence of a message from the host, which has no capital and no full stop.
 * @param {string} message
 * @param {(string | null)[]} [names] The message may start with one of these.
 */
export const sentence = (message, names) => capitalize(message, names) + (/[.?!]$|^$/.test(message) ? "" : ".");

/** @param {string} text */
export const firstLine = (text) => text.split("\n", 1)[0] ?? "";

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const SHORT_DIGEST_LENGTH = 12;

/** @param {string} digest */
export const shortDigest = (digest) => digest.slice(0, SHORT_DIGEST_LENGTH);
