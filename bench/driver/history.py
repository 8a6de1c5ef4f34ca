"""The parts `history` and `look-ups`, which measure what task history costs to write and to read."""

import json
from statistics import geometric_mean, median
from typing import Any

import mock_api
from host import QUEUE, REUSE, Deployment, Host
from meter import depth, expect
from process import run_native, wait_until
from report import Report
from throughput import HTTP_CONCURRENCY, drain_with_wharfage, fill_and_drain

NO_HISTORY = 'history.record = "none"'
ALL_HISTORY = 'history.record = "all"'
NO_RECORDING = "record = false"

SMALL = 1000
LARGE = 1_000_000
# History has room in memory for this many tasks, so it drops none of a batch.
TASKS_PER_BATCH = 30_000
CALLS_PER_QUERY = 101


def list_tasks(host: Host, query: str) -> tuple[float, Any]:
    """Returns the milliseconds that a listing took, and its reply."""
    seconds, body = host.request("GET", f"/api/queues/{QUEUE}/tasks?{query}")
    return seconds * 1000, json.loads(body)


def compare_cpu(first: Deployment, second: Deployment, count: int, task_type: str) -> float:
    """Returns the first host's CPU time for a task, divided by the second's.

    The machine's speed changes by far more than 3% from one drain to the next. So both hosts drain
    one queue at the same time, and whatever slows one of them slows the other too.
    """
    run_native("fill", QUEUE, count, task_type)
    with first.start() as one, second.start() as other:
        hosts = [one, other]
        wait_until("both hosts to warm up", lambda: all(host.count("done") > count / 50 for host in hosts))
        before = [(host.cpu_seconds(), host.count("done")) for host in hosts]
        wait_until("the end of the backlog", lambda: depth(QUEUE) == 0, interval=0.5)
        wait_until("the last task", lambda: sum(host.count("done") for host in hosts) == count)
        costs = [
            (host.cpu_seconds() - seconds) / (host.count("done") - done)
            for host, (seconds, done) in zip(hosts, before, strict=True)
        ]
    return costs[0] / costs[1]


def measure_defaults(report: Report, rounds: int, name: str, plugin: str, count: int, task_type: str) -> None:
    """Compares the default settings with no history and no recording."""
    figure = f"CPU with default history and recording, to none, {name}"
    with (
        Deployment(plugin=plugin) as default,
        Deployment(plugin=f"{NO_RECORDING}\n{plugin}", queue=NO_HISTORY) as none,
    ):
        for _ in range(rounds):
            # The host that starts first is at a slight disadvantage, so each takes a turn at that.
            ratios = [compare_cpu(default, none, count, task_type), 1 / compare_cpu(none, default, count, task_type)]
            report.figures[figure].append(geometric_mean(ratios))
    report.add_target(figure, report.median_figure(figure), "at most", 1.03)


def measure_all(report: Report, rounds: int, name: str, plugin: str, count: int) -> None:
    """Compares a history of every task with the default, and counts the tasks that it dropped."""
    default = f"Default history, {name}"
    every = f"History of all tasks, {name}"
    for _ in range(rounds):
        report.drains[default].append(drain_with_wharfage(count, plugin))
        with Deployment(plugin=plugin, queue=ALL_HISTORY) as deployment:
            report.drains[every].append(fill_and_drain(deployment, count))
            with deployment.start("--only=api") as host:
                _, reply = list_tasks(host, "")
        dropped = sum(gap["dropped"] for gap in reply["gaps"])
        expect("tasks in history or in its gaps", reply["total"] + dropped, count)
        report.figures[f"{every}: dropped, %"].append(100 * dropped / count)
    ratio = report.median_rate(every) / report.median_rate(default)
    report.add_target(f"History of all tasks, to the default, {name}", ratio, "at least", 0.6)


def writing(report: Report, rounds: int) -> None:
    """Measures what history and recording cost tasks that succeed."""
    for name, plugin, count in [("fresh sandbox", "", 150_000), ("instances reused", REUSE, 200_000)]:
        measure_defaults(report, rounds, name, plugin, count, "WORK")
        measure_all(report, rounds, name, plugin, count)
    # Those tasks make no call to the host, so they leave a recording nothing to keep.
    with mock_api.MockApi() as server:
        plugin = f"concurrency = {HTTP_CONCURRENCY}\n{mock_api.plugin_config(server.wait_for_url())}"
        measure_defaults(report, rounds, "one HTTP request", plugin, 30_000, "CALL")


def time_look_ups(host: Host, size: int) -> dict[str, float]:
    """Returns the median milliseconds of each kind of look-up. Each call is for another task."""
    expect("tasks in history", list_tasks(host, "")[1]["total"], size)
    offsets = [call * size // CALLS_PER_QUERY for call in range(CALLS_PER_QUERY)]
    tasks = [list_tasks(host, f"limit=1&offset={offset}")[1]["tasks"][0] for offset in offsets]
    times_ms: dict[str, list[float]] = {}
    for task in tasks:
        customer = f"x-customer-id={task['labels']['x-customer-id']}"
        for name, query in [
            ("by id", f"id={task['id']}"),
            ("by label, in a narrow period", f"{customer}&since={task['createdAt']}&until={task['updatedAt']}"),
            ("by label, in the last day", f"{customer}&since=1d"),
        ]:
            milliseconds, reply = list_tasks(host, query)
            expect(f"{query} finds a task", reply["total"] > 0, wanted=True)
            times_ms.setdefault(name, []).append(milliseconds)
    return {name: median(times) for name, times in times_ms.items()}


def run_batch(worker: Host, count: int) -> None:
    """Runs more tasks, and waits until history has written them, as every listing does."""
    total = worker.count("done") + count
    run_native("fill", QUEUE, count, "WORK")
    wait_until("the last task", lambda: worker.count("done") == total)
    list_tasks(worker, "id=none")


def measure_history_of(size: int) -> tuple[dict[str, float], float]:
    """Runs `size` tasks, and returns the times of the look-ups and the store's size in megabytes."""
    with Deployment(queue=ALL_HISTORY) as deployment:
        with deployment.start() as worker:
            for sent in range(0, size, TASKS_PER_BATCH):
                run_batch(worker, min(TASKS_PER_BATCH, size - sent))
        with deployment.start("--only=api") as host:
            times_ms = time_look_ups(host, size)
        return times_ms, (deployment.folder / "state/wharfage.db").stat().st_size / 1e6


def look_ups(report: Report, _rounds: int) -> None:
    """Compares look-ups in a large history with the same in a small one, in one round."""
    small_ms, _ = measure_history_of(SMALL)
    large_ms, megabytes = measure_history_of(LARGE)
    report.figures[f"History of {LARGE:,}: size of the store, MB"].append(megabytes)
    for name in large_ms:
        report.figures[f"History of {SMALL:,}: {name}, ms"].append(small_ms[name])
        report.figures[f"History of {LARGE:,}: {name}, ms"].append(large_ms[name])
        report.add_target(f"History of {LARGE:,}, to {SMALL:,}: {name}", large_ms[name] / small_ms[name], "at most", 3)
