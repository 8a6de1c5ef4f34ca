"""The other consumers, each on a queue of its own."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from meter import Drain, drain, expect_empty, wait_for_acks, wait_for_depth
from process import RELEASE, ROOT, Command, Process, native, output

PEERS = ROOT / "bench/peers"
CORES = len(os.sched_getaffinity(0))
TASK = {
    "type": "WORK",
    "partnerCode": "ACME",
    "customerId": "1000000000000001",
    "aircraftId": "N0001",
    "logId": "log_00000001",
    "logFileName": "flight_00000001".ljust(60, "_") + ".igc",
}


def fill_plainly(queue: str, count: int) -> None:
    native("declare", queue)
    native("fill", queue, count, "WORK")


def fill_as_its_client_does(queue: str, count: int) -> None:
    output(sys.executable, PEERS / f"with_{queue}.py", count, json.dumps(TASK))


@dataclass
class Peer:
    queue: str
    command: Command
    count: int
    fill: Callable[[str, int], None] = fill_plainly
    env: dict[str, str] = field(default_factory=dict)

    def measure(self) -> Drain:
        self.fill(self.queue, self.count)
        wait_for_depth(self.queue, self.count)
        with Process(self.command, {"PYTHONPATH": str(PEERS), **self.env}) as consumer:
            found = drain(consumer, self.queue, self.count)
            wait_for_acks(self.queue)
        expect_empty(self.queue)
        native("delete", self.queue)
        return found


BARE = Peer("peer", [RELEASE / "examples/native", "drain", "peer"], 200_000)
CELERY = ["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"]
LIBRARIES = {
    "Rascal": Peer("peer", ["node", PEERS / "rascal.js", "peer"], 100_000),
    "amqplib": Peer("peer", ["node", PEERS / "amqplib.js", "peer"], 100_000),
    "Dramatiq": Peer(
        "dramatiq",
        [sys.executable, "-m", "dramatiq", "with_dramatiq", f"--processes={CORES}", "--threads=1"],
        15_000,
        fill_as_its_client_does,
        {"dramatiq_queue_prefetch": str(512 // CORES)},
    ),
    "Celery": Peer(
        "celery",
        [sys.executable, "-m", "celery", "--app=with_celery", *CELERY, "--concurrency=1"],
        8_000,
        fill_as_its_client_does,
        {"C_FORCE_ROOT": "1"},
    ),
}
