"""An example plugin that uses every capability.

It books an invoice in euros, sends a message to the ledger's queue, and mails a receipt to the
customer.
"""

from datetime import timedelta
from urllib.parse import quote

from wharfage import Deferred, Failure, Skipped, Task, Verdict, context, files, http, kv, outbox, sql

RATE_TTL = timedelta(hours=1)
DEFAULT_RETRY_AFTER = timedelta(seconds=30)


def handle(task: Task) -> Skipped | Deferred | None:
    invoice = task.field("id", str)
    email = task.field("customer.email", str)
    currency = task.field("currency", str)
    cents = task.field("cents", int)

    rate = euro_rate(currency)
    if isinstance(rate, Deferred):
        return rate
    euro_cents = round(cents * rate)

    # The row, the message and the mail below take effect only if the whole handler succeeds.
    insert = "INSERT INTO invoices VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO NOTHING"
    inserted_rows = sql.execute("books", insert, invoice, currency, cents, euro_cents, context.now())
    if inserted_rows == 0:
        return Skipped("it is booked already")

    [totals] = sql.query("books", "SELECT CAST(sum(euro_cents) AS BIGINT) AS total FROM invoices")
    outbox.send(context.required("ledger"), {"invoice": invoice, "euroCents": euro_cents, "total": totals["total"]})

    template = files.read("texts", "receipt.txt").decode()
    receipt = template.format(invoice=invoice, euros=f"{euro_cents / 100:.2f}")
    outbox.mail(email, f"Invoice {invoice}", receipt)
    print("booked", invoice)
    return None


def euro_rate(currency: str) -> float | Deferred:
    """Returns the value of one unit of a currency in euros, and caches it.

    If the rates service asks for fewer requests, this returns a `Deferred` outcome for the handler
    to pass on.
    """
    if cached := kv.get(f"rate:{currency}"):
        return float(cached)

    response = http.get(f"{context.required('rates_url')}/{quote(currency, safe='')}")
    if response.status == 429:
        return Deferred(response.retry_after() or DEFAULT_RETRY_AFTER)
    response.raise_for_status()

    rate = float(response.json()["euros"])
    kv.set(f"rate:{currency}", str(rate), RATE_TTL)
    return rate


def classify(task: Task, failure: Failure) -> Verdict | None:
    # The rates service answers 404 for a currency that it does not know.
    if failure.details.get("status") == "404":
        return Verdict("processing", code="unknown_currency", severity="high")
    return None
