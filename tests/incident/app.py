"""A partner's plugin that crashes when nothing is in stock."""

import random
import time

from wharfage import context, http, outbox, sql


def handle(task):
    api = context.required("api")
    sku = task.field("sku", str)
    nonce = random.random()
    at = [context.now().isoformat(), time.time()]
    print("pricing", sku, "at", at, "with", nonce)

    login = {"secret": context.required("secret"), "at": at, "nonce": nonce}
    token = http.post(f"{api}/login", json=login).json()["access_token"]
    headers = {"authorization": f"Bearer {token}"}
    rate = http.get(f"{api}/rate", headers=headers).json()
    stock = http.get(f"{api}/stock", headers=headers).json()

    [price] = sql.query("shop", "SELECT cents FROM prices WHERE sku = $1", sku)
    [offer] = sql.query("shop", "SELECT discount FROM prices WHERE sku = $1", sku)

    context.debug(f"{stock} in stock")
    each = (price["cents"] - offer["discount"]) * rate // stock
    outbox.send(context.required("quotes"), {"each": each})
