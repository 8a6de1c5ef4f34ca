"""Usage: celery_client.py URL QUEUE"""

import sys

from celery import Celery

url, queue = sys.argv[1:]
app = Celery(broker=url.replace("%2f", "/"), broker_transport_options={"confirm_publish": True})
for task_id, compression in [("plain", None), ("packed", "gzip")]:
    app.send_task("billing.charge", [17], {"currency": "PLN"}, task_id=task_id, queue=queue, compression=compression)
