"""From publication to the handler, at a steady rate."""

import re
from datetime import datetime

from host import QUEUE, Site
from meter import expect, expect_empty, wait_for_acks
from peers import PEERS
from process import Process, native
from report import Report

RATE, COUNT = 1000, 8000


def delays(consumer: Process, queue: str) -> str:
    consumer.wait_for("consuming")
    native("fill", queue, COUNT, "TIME", "--rate", RATE)
    wait_for_acks(queue)
    return consumer.log()


def note(report: Report, name: str, microseconds: list[float]) -> None:
    expect(f"tasks that {name} handled", len(microseconds), COUNT)
    warm = sorted(microseconds[RATE:])
    for percentile in [50, 99]:
        report.figures[f"{name} latency, p{percentile} ms"].append(warm[len(warm) * percentile // 100] / 1000)


def latency(report: Report, rounds: int) -> None:
    for _ in range(rounds):
        native("declare", "peer")
        with Process(["node", PEERS / "amqplib.js", "peer", "time"]) as peer:
            note(report, "amqplib", [float(line) for line in delays(peer, "peer").splitlines()[1:]])
        native("delete", "peer")
        with Site() as site:
            with site.start() as host:
                lines = re.findall(r"^(\S+) .*sent at (\d+)", delays(host, QUEUE), re.MULTILINE)
            expect_empty(QUEUE)
        note(report, "Wharfage", [datetime.fromisoformat(at).timestamp() * 1e6 - int(sent) for at, sent in lines])
    ours, theirs = (report.figure(f"{name} latency, p99 ms") for name in ["Wharfage", "amqplib"])
    report.judge("p99 latency, to amqplib", ours / theirs, "at most", 1.5)
