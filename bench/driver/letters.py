"""What a deep dead-letter queue costs those who look into it."""

from statistics import median

from host import LETTERS, QUEUE, Host, Site
from meter import expect, wait_for_depth
from process import native
from report import Report
from throughput import REUSE

PARTNERS = ",".join(f"P{number}" for number in range(10))
CALLS = 31


def calls(host: Host, size: int) -> dict[str, float]:
    """Milliseconds for each kind of call. The searches vary from call to call."""
    kinds = {
        "list": lambda _: ("messages", size),
        "list of one partner": lambda turn: (f"messages?partner=P{turn % 10}&order=newest", size // 10),
        "stats": lambda _: ("stats", None),
        "search that finds one": lambda turn: (f"messages?search=log_{(2 * turn + 1) * size // 2 // CALLS:08}", 1),
        "search that finds all": lambda turn: (f"messages?search={'is+damaged'[turn % 5 :]}", size),
    }
    found = {}
    for kind, call in kinds.items():
        times = []
        for path, total in map(call, range(CALLS)):
            took, reply = host.on_letters("GET", path)
            expect(path, (reply.get("total"), reply["warning"]), (total, None))
            times.append(took * 1000)
        found[kind] = median(times)
    return found


def measure(size: int) -> dict[str, float]:
    with Site(REUSE) as site:
        native("fill", QUEUE, size, "FAIL", "--partners", PARTNERS)
        with site.start("--only=worker"):
            wait_for_depth(QUEUE, 0)
            wait_for_depth(LETTERS, size)
        with site.start("--only=api") as host:
            host.on_letters("GET", "stats?refresh=true")
            host.wait_until_idle()
            found = calls(host, size)
            found["rescan"] = host.on_letters("GET", "stats?refresh=true")[0] * 1000
            took, reply = host.on_letters("POST", "retryAll")
            expect("retried", reply["retriedCount"], size)
        wait_for_depth(QUEUE, size)
        wait_for_depth(LETTERS, 0)
        return {**found, "retryAll": took * 1000}


def letters(report: Report, _: int) -> None:
    sizes = {size: measure(size) for size in [1000, 10_000, 100_000]}
    for kind in sizes[1000]:
        is_linear = kind in ["rescan", "retryAll"]
        small = 10_000 if is_linear else 1000
        for size in [small, 100_000]:
            report.figures[f"DLQ of {size:,}: {kind}, ms"].append(sizes[size][kind])
        ratio = sizes[100_000][kind] / sizes[small][kind]
        # Ten would be linear, and a hundred quadratic.
        report.judge(f"DLQ of 100,000, to {small:,}: {kind}", ratio, "at most", 15 if is_linear else 3)
