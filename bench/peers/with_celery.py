"""A Celery app that the benchmark compares Wharfage with.

`python with_celery.py COUNT TASK_JSON` publishes the task COUNT times.
"""

import json
import os
import sys

from celery import Celery

app = Celery("bench", broker=os.environ["AMQP_URL"])
app.conf.update(
    task_default_queue="celery",
    task_default_queue_type="quorum",
    task_acks_late=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=512,
    worker_enable_remote_control=False,
    worker_disable_rate_limits=True,
)


@app.task(name="handle")
def handle(task: dict[str, str]) -> None:
    if not task["logId"].startswith("log_"):
        raise ValueError("that is no log")


if __name__ == "__main__":
    with app.producer_or_acquire() as producer:
        for _ in range(int(sys.argv[1])):
            handle.apply_async((json.loads(sys.argv[2]),), producer=producer)
