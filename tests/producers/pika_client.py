"""Usage: pika_client.py URL QUEUE BODY"""

import datetime
import decimal
import sys

import pika

url, queue, body = sys.argv[1:]
headers = {
    "small": 7,
    "large": 2**40,
    "binary": b"\x00\xff",
    "price": decimal.Decimal("12.50"),
    "when": datetime.datetime(2026, 1, 5, tzinfo=datetime.UTC),
    "nothing": None,
    "nested": {"list": [1, "two", True]},
}

with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_publish("", queue, body, pika.BasicProperties(headers=headers), mandatory=True)
