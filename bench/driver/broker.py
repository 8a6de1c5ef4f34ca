"""The `broker` part, which measures the CPU time that RabbitMQ itself spends on a message."""

import os

from host import QUEUE, REUSE, Deployment
from meter import expect_empty, wait_for_depth
from process import run, run_native, wait_until
from report import Report

BACKLOG = 200_000
# The broker reads its own entry in /proc, because in a container it has another process id.
# Fields 14 and 15 are its user time and its system time, in clock ticks.
READ_CPU_TICKS = """
{ok, Stat} = file:read_file("/proc/self/stat"),
Fields = string:split(Stat, " ", all),
binary_to_integer(lists:nth(14, Fields)) + binary_to_integer(lists:nth(15, Fields)).
"""


def broker_cpu_us() -> float:
    ticks = int(run(os.environ["RABBITMQCTL"], "eval", READ_CPU_TICKS))
    return ticks * 1e6 / os.sysconf("SC_CLK_TCK")


def measure_round(report: Report) -> None:
    with Deployment(plugin=REUSE) as deployment:
        before = broker_cpu_us()
        run_native("fill", QUEUE, BACKLOG, "WORK")
        wait_for_depth(QUEUE, BACKLOG)
        filled = broker_cpu_us()
        with deployment.start() as host:
            wait_until("the last task", lambda: host.count("done") >= BACKLOG)
        drained = broker_cpu_us()
        expect_empty(QUEUE)
    report.figures["The broker's CPU µs to take a message"].append((filled - before) / BACKLOG)
    report.figures["The broker's CPU µs to deliver a message"].append((drained - filled) / BACKLOG)


def broker(report: Report, rounds: int) -> None:
    for _ in range(rounds):
        measure_round(report)
