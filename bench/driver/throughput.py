"""The parts that drain a backlog: `drain`, `ordered`, `failures`, `http`, `archive` and `memory`."""

import mock_api
from host import ARCHIVE_QUEUE, DEAD_LETTER_QUEUE, QUEUE, REUSE, Deployment
from meter import Drain, depth, expect, expect_empty, measure_drain, wait_for_depth
from peers import BARE_LAPIN, LIBRARIES, Peer
from process import NATIVE, run_native, wait_until
from report import Report

BARE = "Bare lapin"
REUSED = "Wharfage, instances reused"
FRESH = "Wharfage, fresh sandbox"
TRACKED = "Wharfage, tracked"
CHARTED = [BARE, REUSED, FRESH, *LIBRARIES]

HTTP_CONCURRENCY = 256
# The mock API takes 50 ms, so each concurrent sender can finish at most 20 requests a second.
MAX_HTTP_RATE = HTTP_CONCURRENCY * 20


def fill_and_drain(deployment: Deployment, count: int, task_type: str = "WORK", outcome: str = "done") -> Drain:
    """Measures a host on a backlog of `count` tasks, and checks that each task has `outcome`."""
    run_native("fill", QUEUE, count, task_type)
    with deployment.start() as host:
        drain = measure_drain(host, QUEUE, count)
        wait_until("the last task", lambda: host.count(outcome) >= count)
        expect(outcome, host.count(outcome), count)
    expect_empty(QUEUE)
    return drain


def drain_with_wharfage(count: int, plugin: str = "", route: str = "", queue: str = "") -> Drain:
    with Deployment(plugin=plugin, route=route, queue=queue) as deployment:
        # A first start puts the compiled plugin in the cache, where a real host would find it.
        with deployment.start() as host:
            host.wait_for_log("consuming")
        return fill_and_drain(deployment, count)


def drains(report: Report, rounds: int) -> None:
    """Compares Wharfage with its peers, on tasks that all succeed."""
    for _ in range(rounds):
        report.drains[BARE].append(BARE_LAPIN.measure())
        report.drains[REUSED].append(drain_with_wharfage(200_000, plugin=REUSE))
        report.drains[FRESH].append(drain_with_wharfage(100_000))
        report.drains[TRACKED].append(drain_with_wharfage(40_000, route='track = { key = ["/logId"] }'))
        for name, peer in LIBRARIES.items():
            report.drains[name].append(peer.measure())

    rate = report.median_rate
    fastest = max(LIBRARIES, key=rate)
    report.add_target(f"Reused, to the fastest peer ({fastest})", rate(REUSED) / rate(fastest), "at least", 1.1)
    report.add_target("Reused, to bare lapin", rate(REUSED) / rate(BARE), "at least", 0.92)
    report.add_target("Fresh, to the fastest peer", rate(FRESH) / rate(fastest), "at least", 1.0)
    report.add_target("Fresh, to Celery", rate(FRESH) / rate("Celery"), "at least", 8)
    report.add_target("Tracked, to untracked", rate(TRACKED) / rate(FRESH), "at least", 0.55)


def ordered(report: Report, rounds: int) -> None:
    """Compares an ordered queue with an unordered one. The tasks have 977 keys, and all succeed."""
    for name, plugin, count in [("instances reused", REUSE, 200_000), ("fresh sandbox", "", 100_000)]:
        without_order = f"Unordered, {name}"
        with_order = f"Ordered by key, {name}"
        for _ in range(rounds):
            report.drains[without_order].append(drain_with_wharfage(count, plugin))
            report.drains[with_order].append(drain_with_wharfage(count, plugin, queue='order_by = "/customerId"'))
        ratio = report.median_rate(with_order) / report.median_rate(without_order)
        report.add_target(f"Ordered, to unordered, {name}", ratio, "at least", 0.7)


def republish_with_lapin(count: int, headers_from: str | None = None) -> Drain:
    """Measures a bare loop that copies each message to another queue.

    The copies get the headers of the first message in the queue `headers_from`, if that is given.
    """
    command = [NATIVE, "republish", "peer", "peer_failed"]
    if headers_from is not None:
        command.append(headers_from)
    run_native("declare", "peer_failed")
    drain = Peer("peer", command, count).measure()
    expect("copies", depth("peer_failed"), count)
    run_native("delete", "peer_failed")
    return drain


def failures(report: Report, rounds: int) -> None:
    """Compares dead-lettering every message with only republishing it."""
    count = 40_000
    bare = "Bare lapin, republishing"
    with_headers = f"{bare} with a dead letter's headers"
    ours = "Wharfage, dead-lettering"
    for _ in range(rounds):
        report.drains[bare].append(republish_with_lapin(count))
        with Deployment(plugin=REUSE) as deployment:
            report.drains[ours].append(fill_and_drain(deployment, count, "FAIL", "dead_lettered"))
            wait_for_depth(DEAD_LETTER_QUEUE, count)
            report.drains[with_headers].append(republish_with_lapin(count, headers_from=DEAD_LETTER_QUEUE))
    rate = report.median_rate
    report.add_target("Dead-lettering, to bare lapin", rate(ours) / rate(bare), "at least", 0.7)
    report.add_target(
        "Dead-lettering, to bare lapin with its headers", rate(ours) / rate(with_headers), "at least", 0.8
    )


def http(report: Report, rounds: int) -> None:
    """Compares tasks that each make one slow HTTP request with a bare HTTP client."""
    ours = "Wharfage, waiting on HTTP"
    bare = "Bare HTTP client, requests a second"
    with mock_api.MockApi() as server:
        url = server.wait_for_url()
        plugin = f"concurrency = {HTTP_CONCURRENCY}\n{mock_api.plugin_config(url)}"
        for _ in range(rounds):
            bare_rate = float(run_native("request", f"{url}/api/ACME", HTTP_CONCURRENCY, 60))
            report.figures[bare].append(bare_rate)
            with Deployment(plugin=plugin) as deployment:
                report.drains[ours].append(fill_and_drain(deployment, 20_000, "CALL"))
    ratio = report.median_rate(ours) / min(report.median_figure(bare), MAX_HTTP_RATE)
    report.add_target("HTTP, to a bare client", ratio, "at least", 0.9)


def archive(report: Report, rounds: int) -> None:
    """Compares archiving with a bare loop that writes and syncs the same files."""
    count = 15_000
    ours = "Wharfage, archiving"
    bare = "Bare loop, files a second"
    for _ in range(rounds):
        with Deployment(plugin=REUSE, top_level='categories.validation.action = "archive"') as deployment:
            run_native("fill", QUEUE, count, "FAIL")
            # The worker runs alone first, so that the archive queue has a backlog to measure.
            with deployment.start("--only=worker"):
                wait_for_depth(ARCHIVE_QUEUE, count)
            with deployment.start() as host:
                report.drains[ours].append(measure_drain(host, ARCHIVE_QUEUE, count))
                wait_until("the last file", lambda: host.metric("archived_total") == count)
            expect_empty(ARCHIVE_QUEUE)
            archive_folder = deployment.folder / "dlq_archives"
            expect("files", len(list(archive_folder.rglob("*.json"))), count)
            bare_rate = float(run_native("copy", archive_folder, deployment.folder / "copies", 128))
            report.figures[bare].append(bare_rate)
    ratio = report.median_rate(ours) / report.median_figure(bare)
    report.add_target("Archiving, to a bare loop", ratio, "at least", 0.5)


def memory(report: Report, _rounds: int) -> None:
    """Checks that memory does not grow with the backlog. Each size is measured only once."""
    small = drain_with_wharfage(100_000).peak_mb
    large = drain_with_wharfage(1_000_000).peak_mb
    report.add_target("Peak MB, backlog of 100,000", small, "under", 80)
    report.add_target("Peak MB, backlog of 1,000,000", large, "under", 80)
    report.add_target("Peak MB, ten times the backlog to one", large / small, "at most", 1.1)
