"""A Dramatiq actor that the benchmark compares Wharfage with.

`python with_dramatiq.py COUNT TASK_JSON` publishes the task COUNT times.
"""

import json
import os
import sys

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

broker = RabbitmqBroker(url=os.environ["AMQP_URL"], middleware=[])
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name="dramatiq", actor_name="handle")
def handle(task: dict[str, str]) -> None:
    if not task["logId"].startswith("log_"):
        raise ValueError("that is no log")


if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        handle.send(json.loads(sys.argv[2]))
    broker.close()
