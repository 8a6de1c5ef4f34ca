"""The `isolation` part, which measures how much partner B is delayed while partner A's API hangs."""

import time

import mock_api
from host import QUEUE, Deployment
from meter import expect, expect_empty
from process import run_native, wait_until
from report import Report

TASKS_PER_PARTNER = 4000
BREAKER_FAILURES = 10
# Each order of the backlog is a list of batches: a number of tasks, and the partners that share them.
BATCHES_BY_ORDER = {
    "mixed": [(2 * TASKS_PER_PARTNER, "A,B")],
    "A first": [(TASKS_PER_PARTNER, "A"), (TASKS_PER_PARTNER, "B")],
}
ROUTE_CONFIG = f'breaker = {{ failures = {BREAKER_FAILURES}, probe_every = "2s" }}'
QUEUE_CONFIG = 'retry.delays = ["2s", "5s"]'


def seconds_for_b(order: str, a_hangs: bool) -> float:
    """Returns the time until B's last task is done, and checks that A's tasks succeed in the end."""
    with mock_api.MockApi() as server:
        url = server.wait_for_url()
        plugin = f'timeout = "15s"\n{mock_api.plugin_config(url)}'
        with Deployment(plugin=plugin, route=ROUTE_CONFIG, queue=QUEUE_CONFIG) as deployment:
            for count, partners in BATCHES_BY_ORDER[order]:
                run_native("fill", QUEUE, count, "CALL", "--partners", partners)
            mock_api.get(f"{url}/hang/A" if a_hangs else f"{url}/recover/A")
            with deployment.start() as host:
                host.wait_for_log("consuming")
                started = time.perf_counter()
                wait_until("B's tasks", lambda: int(mock_api.get(f"{url}/count/B")) == TASKS_PER_PARTNER)
                seconds = time.perf_counter() - started
                if a_hangs:
                    host.wait_for_log("breaker opened")
                    mock_api.get(f"{url}/recover/A")
                wait_until("A's tasks", lambda: host.count("done") == 2 * TASKS_PER_PARTNER, interval=0.5)
                # Only the timeouts that opened the breaker spend an attempt.
                expect("retries", host.count("retried"), BREAKER_FAILURES if a_hangs else 0)
            expect_empty(QUEUE)
    return seconds


def isolation(report: Report, rounds: int) -> None:
    for order in BATCHES_BY_ORDER:
        healthy = f"B's tasks, {order}, A healthy, s"
        hanging = f"B's tasks, {order}, A hanging, s"
        for _ in range(rounds):
            report.figures[healthy].append(seconds_for_b(order, a_hangs=False))
            report.figures[hanging].append(seconds_for_b(order, a_hangs=True))
        ratio = report.median_figure(hanging) / report.median_figure(healthy)
        report.add_target(f"B's time while A hangs, to healthy, {order}", ratio, "at most", 2)
