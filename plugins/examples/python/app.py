"""Books an invoice in euros, tells the ledger, and mails a receipt."""

from datetime import timedelta
from urllib.parse import quote

from wharfage import Deferred, Failure, Skipped, Task, Verdict, context, files, http, kv, outbox, sql


def handle(task: Task) -> Skipped | Deferred | None:
    invoice, email = task.field("id", str), task.field("customer.email", str)
    currency, cents = task.field("currency", str), task.field("cents", int)
    euros = rate(currency)
    if isinstance(euros, Deferred):
        return euros
    euro_cents = round(cents * euros)

    # None of what follows takes effect unless all of it succeeds.
    insert = "INSERT INTO invoices VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO NOTHING"
    if sql.execute("books", insert, invoice, currency, cents, euro_cents, context.now()) == 0:
        return Skipped("it is booked already")
    [books] = sql.query("books", "SELECT CAST(sum(euro_cents) AS BIGINT) AS total FROM invoices")
    outbox.send(context.required("ledger"), {"invoice": invoice, "euroCents": euro_cents, "total": books["total"]})
    receipt = files.read("texts", "receipt.txt").decode()
    outbox.mail(email, f"Invoice {invoice}", receipt.format(invoice=invoice, euros=f"{euro_cents / 100:.2f}"))
    print("booked", invoice)
    return None


def rate(currency: str) -> float | Deferred:
    if known := kv.get(f"rate:{currency}"):
        return float(known)
    response = http.get(f"{context.required('rates_url')}/{quote(currency, safe='')}")
    if response.status == 429:
        return Deferred(response.retry_after() or timedelta(seconds=30))
    euros = float(response.raise_for_status().json()["euros"])
    kv.set(f"rate:{currency}", str(euros), timedelta(hours=1))
    return euros


def classify(task: Task, failure: Failure) -> Verdict | None:
    if failure.details.get("status") == "404":
        return Verdict("processing", code="unknown_currency", severity="high")
    return None
