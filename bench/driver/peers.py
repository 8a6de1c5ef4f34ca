"""The consumers that Wharfage is compared with. Each runs on a queue of its own."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from meter import Drain, expect_empty, measure_drain, wait_for_acks, wait_for_depth
from process import NATIVE, ROOT, Command, Process, run, run_native

PEERS = ROOT / "bench/peers"
CORES = len(os.sched_getaffinity(0))
PREFETCH = 512
TASK = {
    "type": "WORK",
    "partnerCode": "ACME",
    "customerId": "1000000000000001",
    "aircraftId": "N0001",
    "logId": "log_00000001",
    "logFileName": "flight_00000001".ljust(60, "_") + ".igc",
}


def fill_with_json(queue: str, count: int) -> None:
    run_native("declare", queue)
    run_native("fill", queue, count, "WORK")


def fill_through_client(queue: str, count: int) -> None:
    """Publishes with the client of the framework that the queue is named after, in its own format."""
    run(sys.executable, PEERS / f"with_{queue}.py", count, json.dumps(TASK))


@dataclass
class Peer:
    """A consumer, and the backlog of `count` messages that it is measured on."""

    queue: str
    command: Command
    count: int
    fill: Callable[[str, int], None] = fill_with_json
    env: dict[str, str] = field(default_factory=dict)

    def measure(self) -> Drain:
        self.fill(self.queue, self.count)
        wait_for_depth(self.queue, self.count)
        with Process(self.command, {"PYTHONPATH": str(PEERS), **self.env}) as consumer:
            drain = measure_drain(consumer, self.queue, self.count)
            wait_for_acks(self.queue)
        expect_empty(self.queue)
        run_native("delete", self.queue)
        return drain


BARE_LAPIN = Peer("peer", [NATIVE, "drain", "peer"], count=200_000)
CELERY_ARGUMENTS = ["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"]
LIBRARIES = {
    "Rascal": Peer("peer", ["node", PEERS / "rascal.js", "peer"], count=100_000),
    "amqplib": Peer("peer", ["node", PEERS / "amqplib.js", "peer"], count=100_000),
    "Dramatiq": Peer(
        "dramatiq",
        [sys.executable, "-m", "dramatiq", "with_dramatiq", f"--processes={CORES}", "--threads=1"],
        count=15_000,
        fill=fill_through_client,
        env={"dramatiq_queue_prefetch": str(PREFETCH // CORES)},
    ),
    "Celery": Peer(
        "celery",
        [sys.executable, "-m", "celery", "--app=with_celery", *CELERY_ARGUMENTS, "--concurrency=1"],
        count=8_000,
        fill=fill_through_client,
        env={"C_FORCE_ROOT": "1"},
    ),
}
