"""The `scaling` part, which measures the cost of a message as partners, queues and bodies grow."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from host import PLUGINS, CustomDeployment, Host
from meter import Drain, expect, expect_empty
from peers import PREFETCH
from process import MAX_WAIT_SECONDS, run_native, wait_until
from report import Report

KIB = 1024
MIB = 1024 * KIB
MAX_GROWTH = 1.25
# A backlog of large bodies is only a few hundred messages long. With the default prefetch, its time
# would go to the host's one-off lowering of the prefetch, so the prefetch is set to fit this size.
MAX_PREFETCH_BYTES = 32 * MIB

MAIN_CONFIG = f"""
admin = {{ listen = "127.0.0.1:0", tokens = [{{ name = "bench", token = "bench-token", role = "admin" }}] }}
[plugins.bench]
path = "{PLUGINS / "bench_plugin.wasm"}"
"""
# Each retry delay needs a wait queue, which is slow to declare. No task here is retried.
QUEUE_CONFIG = """
[queues.{queue}]
partner_from = "/partnerCode"
prefetch = {prefetch}
retry.delays = ["5s"]
labels = {{ x-customer-id = "/customerId", x-log-filename = "/logFileName" }}
[[routes]]
queue = "{queue}"
task_type = "*"
handler = "bench"
"""


@dataclass
class Case:
    """A backlog of `tasks` messages, which are spread evenly over the partners and the queues."""

    name: str
    tasks: int
    partners: int = 1
    queues: int = 1
    body_bytes: int = 200
    prefetch: int = PREFETCH

    def queue_names(self) -> list[str]:
        """Returns names that no other case of the same series has."""
        prefix = f"tasks_{self.partners}_{self.queues}_{self.body_bytes}_{self.prefetch}"
        return [f"{prefix}_{number}" for number in range(self.queues)]

    def config(self) -> str:
        prefetch = min(self.prefetch, MAX_PREFETCH_BYTES // self.body_bytes)
        queues = [QUEUE_CONFIG.format(queue=queue, prefetch=prefetch) for queue in self.queue_names()]
        return "".join([MAIN_CONFIG, *queues])

    def fill(self, count: int) -> None:
        queues = ",".join(self.queue_names())
        partners = ",".join(f"P{number}" for number in range(self.partners))
        run_native("fill", queues, count, "WORK", "--partners", partners, "--bytes", self.body_bytes)


BY_PARTNERS = [Case(f"Scaling, partners: {count:,}", 60_000, partners=count) for count in [1, 10, 100, 1000]]
# The backlog is about twice what 100 queues prefetch together.
BY_QUEUES = [Case(f"Scaling, queues: {count}", 100_000, queues=count) for count in [1, 10, 100]]
# This case has no target. It shows how much of the cost of many queues is that of their prefetch.
LOW_PREFETCH = Case("Scaling, queues: 100, with a prefetch of 32", 100_000, queues=100, prefetch=32)
# No backlog is over 400 MiB, because the broker may keep all of it in memory.
BY_BODY = [
    Case("Scaling, body: 200 bytes", 60_000, body_bytes=200),
    Case("Scaling, body: 4 KiB", 30_000, body_bytes=4 * KIB),
    Case("Scaling, body: 64 KiB", 6400, body_bytes=64 * KIB),
    Case("Scaling, body: 1 MiB", 400, body_bytes=MIB),
]


def wait_for_done(host: Host, done_before: int, count: int) -> None:
    """Returns as soon as `count` more tasks are done.

    Each reading of the metrics costs the host CPU time, so the readings are frequent only near the end.
    """
    started = time.perf_counter()
    pause = 0.2
    while True:
        time.sleep(pause)
        done = host.count("done") - done_before
        if done >= count:
            return
        seconds = time.perf_counter() - started
        if seconds > MAX_WAIT_SECONDS:
            raise TimeoutError(f"only {done} of {count} tasks are done")
        seconds_left = seconds * (count - done) / max(done, 1)
        pause = min(max(seconds_left / 3, 0.01), 0.3)


def measure_backlog(host: Host, case: Case) -> Drain:
    """Measures an idle host on the case's backlog, from the first message to the last.

    The other parts go by a queue's depth, but 100 queues prefetch half of this backlog at once. A
    host also attaches to its queues at different moments. So here the host attaches first, and is
    suspended while the queues are filled.
    """
    done_before = host.count("done")
    with host.suspended():
        case.fill(case.tasks)
        cpu_before = host.cpu_seconds()
        started = time.perf_counter()
    wait_for_done(host, done_before, case.tasks)
    seconds = time.perf_counter() - started
    cpu_seconds = host.cpu_seconds() - cpu_before
    return Drain(case.tasks / seconds, cpu_seconds * 1e6 / case.tasks, host.peak_mb())


def wait_until_ready(host: Host) -> None:
    wait_until("/ready", lambda: host.send("GET", "/ready")[0] == 200)


def measure_case(deployment: CustomDeployment, case: Case) -> Drain:
    """Warms up a host, measures it, and checks that every queue's tasks were done."""
    warm_up = case.tasks // 20
    total = warm_up + case.tasks
    with deployment.start() as host:
        wait_until_ready(host)
        case.fill(warm_up)
        wait_for_done(host, 0, warm_up)
        drain = measure_backlog(host, case)
        expect("done", host.count("done"), total)
        for queue in case.queue_names():
            deliveries = host.metric("messages_total", f'queue="{queue}"')
            expect(f"{queue} had its share of the tasks", deliveries >= total // case.queues, wanted=True)
        # If the broker had dropped the suspended host, the figures would include its reconnecting.
        expect("subscriptions", host.log().count("consuming queue="), case.queues)
    expect_empty(*case.queue_names())
    return drain


def measure_series(report: Report, rounds: int, cases: list[Case]) -> list[float]:
    """Measures the cases in turn in each round, and returns each one's median CPU µs a message."""
    with ExitStack() as stack:
        # Hundreds of queues take long to declare, so the deployments last for all the rounds.
        deployments = [stack.enter_context(CustomDeployment({"wharfage.toml": case.config()})) for case in cases]
        for deployment in deployments:
            # A first start puts the compiled plugin in the cache, where a real host would find it.
            with deployment.start() as host:
                wait_until_ready(host)
        for _ in range(rounds):
            for deployment, case in zip(deployments, cases, strict=True):
                report.drains[case.name].append(measure_case(deployment, case))
    return [median(drain.cpu_us_per_message for drain in report.drains[case.name]) for case in cases]


def scaling(report: Report, rounds: int) -> None:
    for name, cases in [("partners", BY_PARTNERS), ("queues", BY_QUEUES)]:
        with_one, *with_more = measure_series(report, rounds, cases)
        ratio = max(with_more) / with_one
        report.add_target(f"Highest CPU a message with more {name}, to that with one", ratio, "at most", MAX_GROWTH)
    measure_series(report, rounds, [LOW_PREFETCH])

    costs = measure_series(report, rounds, BY_BODY)
    per_byte = {case.body_bytes: cost / case.body_bytes for case, cost in zip(BY_BODY, costs, strict=True)}
    report.add_target(
        "CPU a byte at 1 MiB, to that at 64 KiB", per_byte[MIB] / per_byte[64 * KIB], "at most", MAX_GROWTH
    )
