// An example plugin that uses every capability. It books an invoice in euros, sends a message to
// the ledger's queue, and mails a receipt to the customer.

import * as files from "./sdk/files.js";
import * as http from "./sdk/http.js";
import { context, deferred, defineClassifier, defineHandler, skipped } from "./sdk/index.js";
import * as kv from "./sdk/kv.js";
import * as outbox from "./sdk/outbox.js";
import * as sql from "./sdk/sql.js";

const RATE_TTL_MS = 60 * 60 * 1000;
const DEFAULT_RETRY_AFTER_MS = 30 * 1000;

export const handler = defineHandler(async (task) => {
  const invoice = task.field("id", "string");
  const email = task.field("customer.email", "string");
  const currency = task.field("currency", "string");
  const cents = task.field("cents", "number");

  const rate = await euroRate(currency);
  if (typeof rate !== "number") return rate;
  const euroCents = Math.round(cents * rate);

  // The row, the message and the mail below take effect only if the whole handler succeeds.
  const insert = "INSERT INTO invoices VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO NOTHING";
  const insertedRows = sql.execute("books", insert, [invoice, currency, cents, euroCents, new Date()]);
  if (insertedRows === 0) return skipped("it is booked already");

  const [totals] = sql.query("books", "SELECT CAST(sum(euro_cents) AS BIGINT) AS total FROM invoices");
  outbox.send(context.required("ledger"), { invoice, euroCents, total: totals?.total });

  // The id is given by a function, so that `replace` does not treat a "$" in it as a pattern.
  const receipt = files
    .readText("texts", "receipt.txt")
    .replace("{euros}", (euroCents / 100).toFixed(2))
    .replace("{invoice}", () => invoice);
  outbox.mail({ to: email, subject: `Invoice ${invoice}`, text: receipt });
  console.log("booked", invoice);
});

/**
 * Returns the value of one unit of a currency in euros, and caches it. If the rates service asks
 * for fewer requests, this returns a `deferred` outcome for the handler to pass on.
 * @param {string} currency
 */
async function euroRate(currency) {
  const cached = kv.get(`rate:${currency}`);
  if (cached) return Number(cached);

  const response = await fetch(`${context.required("rates_url")}/${encodeURIComponent(currency)}`);
  if (response.status === 429) return deferred(http.retryAfter(response) ?? DEFAULT_RETRY_AFTER_MS);
  await http.ok(response);

  const body = await response.json();
  const rate = Number(body.euros);
  kv.set(`rate:${currency}`, String(rate), RATE_TTL_MS);
  return rate;
}

// The rates service answers 404 for a currency that it does not know.
export const classifier = defineClassifier((task, failure) => {
  if (failure.details.status === "404") return { category: "processing", code: "unknown_currency", severity: "high" };
});
