"""The `letters` part, which measures how the dead-letter API slows down as its queue grows."""

from statistics import median

from host import DEAD_LETTER_QUEUE, QUEUE, REUSE, Deployment, Host
from meter import expect, wait_for_depth
from process import run_native
from report import Report

PARTNERS = [f"P{number}" for number in range(10)]
CALLS_PER_QUERY = 31
SMALL = 1000
MEDIUM = 10_000
LARGE = 100_000
# These operations visit every letter, so their time is expected to grow with the queue.
LINEAR_OPERATIONS = ["rescan", "retryAll"]
# This search counts every letter to give an exact total, so it has a figure but no target.
EXACT_SEARCH = "search that finds all"


def median_ms(host: Host, paths: list[str], expected_total: int | None) -> float:
    """Requests each path, checks the `total` in its response, and returns the median time."""
    times_ms = []
    for path in paths:
        seconds, response = host.dlq_request("GET", path)
        expect(path, (response.get("total"), response["warning"]), (expected_total, None))
        times_ms.append(seconds * 1000)
    return median(times_ms)


def time_queries(host: Host, size: int) -> dict[str, float]:
    """Returns the milliseconds for each kind of query. The filters vary from call to call."""
    by_partner = []
    finding_one = []
    finding_all = []
    for call in range(CALLS_PER_QUERY):
        partner = PARTNERS[call % len(PARTNERS)]
        by_partner.append(f"messages?partner={partner}&order=newest")
        # The letters to find are spread evenly through the queue.
        log_number = (2 * call + 1) * size // 2 // CALLS_PER_QUERY
        finding_one.append(f"messages?search=log_{log_number:08}")
        # Every letter's reason has these words.
        part_of_reason = "is+damaged"[call % 5 :]
        finding_all.append(f"messages?search={part_of_reason}")
    # When every letter matches, even an estimate must be the true total.
    estimating_all = [f"{path}&total=estimate" for path in finding_all]
    return {
        "list": median_ms(host, ["messages"] * CALLS_PER_QUERY, expected_total=size),
        "list of one partner": median_ms(host, by_partner, expected_total=size // len(PARTNERS)),
        "stats": median_ms(host, ["stats"] * CALLS_PER_QUERY, expected_total=None),
        "search that finds one": median_ms(host, finding_one, expected_total=1),
        EXACT_SEARCH: median_ms(host, finding_all, expected_total=size),
        "search that finds all, with an estimated total": median_ms(host, estimating_all, expected_total=size),
    }


def time_operations(size: int) -> dict[str, float]:
    """Makes `size` dead letters, and returns the milliseconds that each operation takes on them."""
    with Deployment(plugin=REUSE) as deployment:
        run_native("fill", QUEUE, size, "FAIL", "--partners", ",".join(PARTNERS))
        with deployment.start("--only=worker"):
            wait_for_depth(QUEUE, 0)
            wait_for_depth(DEAD_LETTER_QUEUE, size)
        with deployment.start("--only=api") as host:
            # The queries are timed once the catalogue and its search index have caught up.
            host.dlq_request("GET", "stats?refresh=true")
            host.wait_until_idle()
            times_ms = time_queries(host, size)
            seconds, _ = host.dlq_request("GET", "stats?refresh=true")
            times_ms["rescan"] = seconds * 1000
            seconds, response = host.dlq_request("POST", "retryAll")
            times_ms["retryAll"] = seconds * 1000
            expect("retried", response["retriedCount"], size)
        wait_for_depth(QUEUE, size)
        wait_for_depth(DEAD_LETTER_QUEUE, 0)
    return times_ms


def letters(report: Report, _rounds: int) -> None:
    """Compares each operation on a large queue with the same on a smaller queue, in one round."""
    times_by_size = {size: time_operations(size) for size in [SMALL, MEDIUM, LARGE]}
    for operation in times_by_size[LARGE]:
        if operation in LINEAR_OPERATIONS:
            baseline = MEDIUM
            # A ratio of 10 would be linear, and a ratio of 100 quadratic.
            max_ratio = 15
        else:
            baseline = SMALL
            max_ratio = 3
        for size in [baseline, LARGE]:
            report.figures[f"DLQ of {size:,}: {operation}, ms"].append(times_by_size[size][operation])
        if operation == EXACT_SEARCH:
            continue
        ratio = times_by_size[LARGE][operation] / times_by_size[baseline][operation]
        report.add_target(f"DLQ of {LARGE:,}, to {baseline:,}: {operation}", ratio, "at most", max_ratio)
