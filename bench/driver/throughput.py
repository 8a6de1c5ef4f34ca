"""Draining a backlog, in each of the ways that a message can end."""

from host import LETTERS, QUEUE, TO_ARCHIVE, Site
from meter import Drain, depth, drain, expect, expect_empty, wait_for_depth
from peers import BARE, LIBRARIES, Peer
from process import RELEASE, Process, native, until
from report import Report

REUSE = "reuse = 10000"
REUSED, FRESH = "Wharfage, instances reused", "Wharfage, fresh sandbox"
CHARTED = ["Bare lapin", REUSED, FRESH, *LIBRARIES]


def through(site: Site, count: int, task_type: str = "WORK", outcome: str = "done") -> Drain:
    native("fill", QUEUE, count, task_type)
    with site.start() as host:
        found = drain(host, QUEUE, count)
        until("the last task", lambda: host.count(outcome) >= count)
        expect(outcome, host.count(outcome), count)
    expect_empty(QUEUE)
    return found


def wharfage(count: int, plugin: str = "", route: str = "") -> Drain:
    with Site(plugin, route) as site:
        # Compiles the plugin, as any start before this one would have.
        with site.start() as host:
            host.wait_for("consuming")
        return through(site, count)


def drains(report: Report, rounds: int) -> None:
    for _ in range(rounds):
        report.drains["Bare lapin"].append(BARE.measure())
        report.drains[REUSED].append(wharfage(200_000, REUSE))
        report.drains[FRESH].append(wharfage(100_000))
        report.drains["Wharfage, tracked"].append(wharfage(40_000, route='track = { key = ["/logId"] }'))
        for name, peer in LIBRARIES.items():
            report.drains[name].append(peer.measure())
    fastest, reused, fresh = max(LIBRARIES, key=report.rate), report.rate(REUSED), report.rate(FRESH)
    report.judge(f"Reused, to the fastest peer ({fastest})", reused / report.rate(fastest), "at least", 1.1)
    report.judge("Reused, to bare lapin", reused / report.rate("Bare lapin"), "at least", 0.75)
    report.judge("Fresh, to the fastest peer", fresh / report.rate(fastest), "at least", 0.65)
    report.judge("Fresh, to Celery", fresh / report.rate("Celery"), "at least", 8)
    report.judge("Tracked, to untracked", report.rate("Wharfage, tracked") / fresh, "at least", 0.3)


def republish(count: int, *like: str) -> Drain:
    native("declare", "peer_failed")
    found = Peer("peer", [RELEASE / "examples/native", "republish", "peer", "peer_failed", *like], count).measure()
    expect("copies", depth("peer_failed"), count)
    native("delete", "peer_failed")
    return found


def failures(report: Report, rounds: int) -> None:
    count, bare, ours = 40_000, "Bare lapin, republishing", "Wharfage, dead-lettering"
    for _ in range(rounds):
        report.drains[bare].append(republish(count))
        with Site(REUSE) as site:
            report.drains[ours].append(through(site, count, "FAIL", "dead_lettered"))
            wait_for_depth(LETTERS, count)
            report.drains[f"{bare} with a dead letter's headers"].append(republish(count, LETTERS))
    report.judge("Dead-lettering, to bare lapin", report.rate(ours) / report.rate(bare), "at least", 0.7)


def http(report: Report, rounds: int) -> None:
    ours, bare = "Wharfage, waiting on HTTP", "Bare HTTP client, requests a second"
    with Process([RELEASE / "examples/native", "serve"]) as server:
        server.wait_for("\n")
        url = server.log().strip()
        for _ in range(rounds):
            report.figures[bare].append(float(native("request", f"{url}/api/ACME", 256, 60)))
            with Site(f'concurrency = 256\nsettings.api = "{url}/api"\nallow.http = ["{url}"]') as site:
                report.drains[ours].append(through(site, 20_000, "CALL"))
    report.judge("HTTP, to a bare client", report.rate(ours) / min(report.figure(bare), 5120), "at least", 0.9)


def archive(report: Report, rounds: int) -> None:
    count, ours, bare = 15_000, "Wharfage, archiving", "Bare loop, files a second"
    for _ in range(rounds):
        with Site(REUSE, more='categories.validation.action = "archive"') as site:
            native("fill", QUEUE, count, "FAIL")
            with site.start("--only=worker"):
                wait_for_depth(TO_ARCHIVE, count)
            with site.start() as host:
                report.drains[ours].append(drain(host, TO_ARCHIVE, count))
                until("the last file", lambda: host.metric("archived_total") == count)
            expect_empty(TO_ARCHIVE)
            files = site.folder / "dlq_archives"
            expect("files", len(list(files.rglob("*.json"))), count)
            report.figures[bare].append(float(native("copy", files, site.folder / "copies", 128)))
    report.judge("Archiving, to a bare loop", report.rate(ours) / report.figure(bare), "at least", 0.5)


def memory(report: Report, _: int) -> None:
    small, large = (wharfage(count).peak_mb for count in [100_000, 1_000_000])
    report.judge("Peak MB, backlog of 100,000", small, "under", 80)
    report.judge("Peak MB, backlog of 1,000,000", large, "under", 80)
    report.judge("Peak MB, ten times the backlog to one", large / small, "at most", 1.1)
