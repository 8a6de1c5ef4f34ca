// Books an invoice in euros, tells the ledger, and mails a receipt.

import * as files from "./sdk/files.js";
import * as http from "./sdk/http.js";
import { context, deferred, defineClassifier, defineHandler, skipped } from "./sdk/index.js";
import * as kv from "./sdk/kv.js";
import * as outbox from "./sdk/outbox.js";
import * as sql from "./sdk/sql.js";

export const handler = defineHandler(async (task) => {
  const [invoice, to] = [task.field("id", "string"), task.field("customer.email", "string")];
  const [currency, cents] = [task.field("currency", "string"), task.field("cents", "number")];
  const euros = await rate(currency);
  if (typeof euros !== "number") return euros;
  const euroCents = Math.round(cents * euros);

  // None of what follows takes effect unless all of it succeeds.
  const insert = "INSERT INTO invoices VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO NOTHING";
  if (sql.execute("books", insert, [invoice, currency, cents, euroCents, new Date()]) === 0) {
    return skipped("it is booked already");
  }
  const [books] = sql.query("books", "SELECT CAST(sum(euro_cents) AS BIGINT) AS total FROM invoices");
  outbox.send(context.required("ledger"), { invoice, euroCents, total: books?.total });
  const text = files
    .readText("texts", "receipt.txt")
    .replace("{euros}", (euroCents / 100).toFixed(2))
    .replace("{invoice}", () => invoice);
  outbox.mail({ to, subject: `Invoice ${invoice}`, text });
  console.log("booked", invoice);
});

/** @param {string} currency */
async function rate(currency) {
  const known = kv.get(`rate:${currency}`);
  if (known) return Number(known);
  const response = await fetch(`${context.required("rates_url")}/${encodeURIComponent(currency)}`);
  if (response.status === 429) return deferred(http.retryAfter(response) ?? 30_000);
  const euros = Number((await (await http.ok(response)).json()).euros);
  kv.set(`rate:${currency}`, String(euros), 3_600_000);
  return euros;
}

export const classifier = defineClassifier((task, failure) => {
  if (failure.details.status === "404") return { category: "processing", code: "unknown_currency", severity: "high" };
});
