"""What partner B notices while partner A's API hangs."""

import time
import urllib.request

from host import QUEUE, Site
from meter import expect, expect_empty
from process import RELEASE, Process, native, until
from report import Report

EACH, FAILURES = 4000, 10
FILLS = {"mixed": [(2 * EACH, "A,B")], "A first": [(EACH, "A"), (EACH, "B")]}
ROUTE = f'breaker = {{ failures = {FAILURES}, probe_every = "2s" }}'


def seconds_for_b(order: str, hangs: bool) -> float:
    with Process([RELEASE / "examples/native", "serve"]) as server:
        server.wait_for("\n")
        url = server.log().strip()

        def ask(path: str) -> str:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/{path}") as reply:
                return str(reply.read().decode())

        plugin = f'timeout = "15s"\nsettings.api = "{url}/api"\nallow.http = ["{url}"]'
        with Site(plugin, ROUTE, queue='retry.delays = ["2s", "5s"]') as site:
            for count, partners in FILLS[order]:
                native("fill", QUEUE, count, "CALL", "--partners", partners)
            ask("hang/A" if hangs else "recover/A")
            with site.start() as host:
                host.wait_for("consuming")
                began = time.perf_counter()
                until("B's tasks", lambda: int(ask("count/B")) == EACH)
                took = time.perf_counter() - began
                if hangs:
                    host.wait_for("breaker opened")
                    ask("recover/A")
                until("A's tasks", lambda: host.count("done") == 2 * EACH, 0.5)
                # Only the timeouts that opened the breaker spend an attempt.
                expect("retries", host.count("retried"), FAILURES if hangs else 0)
            expect_empty(QUEUE)
    return took


def isolation(report: Report, rounds: int) -> None:
    for order in FILLS:
        healthy, hanging = (f"B's tasks, {order}, A {state}, s" for state in ["healthy", "hanging"])
        for _ in range(rounds):
            report.figures[healthy].append(seconds_for_b(order, False))
            report.figures[hanging].append(seconds_for_b(order, True))
        ratio = report.figure(hanging) / report.figure(healthy)
        report.judge(f"B's time while A hangs, to healthy, {order}", ratio, "at most", 2)
