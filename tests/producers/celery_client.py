"""Usage: celery_client.py URL QUEUE [timed]"""

import sys

from celery import Celery

url, queue, *timed = sys.argv[1:]
app = Celery(broker=url.replace("%2f", "/"), broker_transport_options={"confirm_publish": True})


def send(task_id, **options):
    app.send_task("billing.charge", [17], {"currency": "PLN"}, task_id=task_id, queue=queue, **options)


if timed:
    send("later", countdown=3600)
    # The option `expires` would also have the broker drop the message. A prefetched one has only this header.
    send("expired", headers={"expires": "2020-01-05T10:00:00+00:00"})
else:
    send("plain")
    send("packed", compression="gzip")
