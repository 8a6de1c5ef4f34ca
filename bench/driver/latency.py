"""The `latency` part, which measures the time from publication to the handler, at a steady rate."""

import re
from datetime import datetime

from host import QUEUE, Deployment
from meter import expect, expect_empty, wait_for_acks
from peers import PEERS
from process import Process, run_native
from report import Report

TASKS_PER_SECOND = 1000
TASKS = 8000
# The tasks of the first second are left out of the figures.
WARM_UP_TASKS = TASKS_PER_SECOND


def publish_and_read_log(consumer: Process, queue: str) -> str:
    """Publishes tasks that hold their time of sending, and returns the log once all are handled."""
    consumer.wait_for_log("consuming")
    run_native("fill", queue, TASKS, "TIME", "--rate", TASKS_PER_SECOND)
    wait_for_acks(queue)
    return consumer.log()


def amqplib_latencies_us() -> list[float]:
    run_native("declare", "peer")
    with Process(["node", PEERS / "amqplib.js", "peer", "time"]) as peer:
        log = publish_and_read_log(peer, "peer")
    run_native("delete", "peer")
    # The first line says "consuming", and each later line is one latency.
    return [float(line) for line in log.splitlines()[1:]]


def wharfage_latencies_us() -> list[float]:
    with Deployment() as deployment:
        with deployment.start() as host:
            log = publish_and_read_log(host, QUEUE)
        expect_empty(QUEUE)
    # The plugin logs each task's time of sending, and the host starts the line with the current time.
    latencies = []
    for logged_at, sent_at_us in re.findall(r"^(\S+) .*sent at (\d+)", log, re.MULTILINE):
        logged_at_us = datetime.fromisoformat(logged_at).timestamp() * 1e6
        latencies.append(logged_at_us - int(sent_at_us))
    return latencies


def add_percentiles(report: Report, name: str, latencies_us: list[float]) -> None:
    expect(f"tasks that {name} handled", len(latencies_us), TASKS)
    ascending = sorted(latencies_us[WARM_UP_TASKS:])
    for percentile in [50, 99]:
        latency_us = ascending[len(ascending) * percentile // 100]
        report.figures[f"{name} latency, p{percentile} ms"].append(latency_us / 1000)


def latency(report: Report, rounds: int) -> None:
    for _ in range(rounds):
        add_percentiles(report, "amqplib", amqplib_latencies_us())
        add_percentiles(report, "Wharfage", wharfage_latencies_us())
    ours = report.median_figure("Wharfage latency, p99 ms")
    theirs = report.median_figure("amqplib latency, p99 ms")
    report.add_target("p99 latency, to amqplib", ours / theirs, "at most", 1.5)
