"""Imports a partner's catalogue of prices, and has the import reviewed in three days."""

import csv
import io
import logging
import zipfile
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote
from uuid import uuid4

import requests

from wharfage import Task, context, outbox, sql

REVIEW_DELAY = timedelta(days=3)
UPSERT = """INSERT INTO prices VALUES ($1, $2, $3, $4)
    ON CONFLICT (catalogue, sku) DO UPDATE SET name = excluded.name, cents = excluded.cents"""


@dataclass
class Price:
    sku: str
    name: str
    cents: int


def handle(task: Task) -> None:
    name = task.field("catalogue", str)
    prices = read_prices(download(name))
    for price in prices:
        sql.execute("shop", UPSERT, name, price.sku, price.name, price.cents)
    logging.getLogger(__name__).info("imported %d prices", len(prices))

    review = {
        "type": "REVIEW_IMPORT",
        "id": uuid4(),
        "catalogue": name,
        "prices": len(prices),
        "importedOn": context.now().date(),
    }
    outbox.send(context.required("reviews"), review, delay=REVIEW_DELAY)


def download(name: str) -> bytes:
    """Returns the catalogue's ZIP file. The host adds the token, and undoes the gzip."""
    catalogue = requests.get(f"{context.required('api_url')}/catalogues/{quote(name, safe='')}", timeout=10)
    catalogue.raise_for_status()
    response = requests.get(catalogue.json()["download"], timeout=20)
    response.raise_for_status()
    return response.content


def read_prices(zipped: bytes) -> list[Price]:
    with zipfile.ZipFile(io.BytesIO(zipped)) as archive, archive.open("prices.csv") as file:
        rows = csv.DictReader(io.TextIOWrapper(file, encoding="utf-8-sig", newline=""))
        return [Price(row["sku"], row["name"], int(row["cents"])) for row in rows]
