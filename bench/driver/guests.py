"""What the language and the sandbox cost."""

import json
import shutil
import time
from pathlib import Path

from host import PLUGINS, QUEUE, Site
from meter import expect
from process import RELEASE, ROOT, output, until
from report import Report
from throughput import REUSE, through

PROJECTS = ROOT / "target/bench-plugins"
LOGS = 10


def built(language: str, source: str) -> Path:
    """As an author would build it."""
    project = PROJECTS / language
    if not project.exists():
        output(RELEASE / "wharfage", "plugin", "new", project, "--lang", language, "--name", "bench")
    shutil.copy(ROOT / "bench/plugins" / source, project)
    output(RELEASE / "wharfage", "plugin", "build", project)
    return project / "bench.wasm"


def start_seconds(site: Site) -> float:
    began = time.perf_counter()
    with site.start() as host:
        host.wait_for("consuming")
        return time.perf_counter() - began


def languages(report: Report, rounds: int) -> None:
    for name, path in [("Python", built("python", "app.py")), ("JavaScript", built("js", "index.js"))]:
        with Site(path=path) as site:
            report.figures[f"Cold start with {name}, s"].append(start_seconds(site))
            config = site.folder / "wharfage.toml"
            fresh = config.read_text()
            for _ in range(rounds):
                report.figures[f"Cached start with {name}, s"].append(start_seconds(site))
                for mode, setting, count in [("fresh", "", 5000), ("reused", REUSE, 30_000)]:
                    config.write_text(fresh.replace("[[routes]]", f"{setting}\n[[routes]]"))
                    report.drains[f"Wharfage, {name}, {mode}"].append(through(site, count))
    ratio = report.figure("Cached start with Python, s") / report.figure("Cold start with Python, s")
    report.judge("Cached Python start, to cold", ratio, "at most", 0.1)


def sandboxed_seconds(site: Site, name: str) -> float:
    task = {
        "type": "LOG",
        "logFileName": name,
        **dict.fromkeys(["customerId", "partnerCode", "aircraftId", "logId"], "1"),
    }
    (site.folder / "tasks.jsonl").write_text(f"{json.dumps(task)}\n" * LOGS)
    site.run("publish", QUEUE, site.folder / "tasks.jsonl")
    with site.start() as host:
        until("the summaries", lambda: host.metric("messages_total") == LOGS, 0.5)
        expect("summaries", host.count("done"), LOGS)
        return host.metric("handler_seconds_sum")


def flight_logs(report: Report, rounds: int) -> None:
    grants = 'concurrency = 1\nallow = { files.logs = ".", publish = [{ routing_key = "flight_summaries" }] }'
    with Site(grants, path=PLUGINS / "partner_log.wasm") as site:
        for form, passes in [("igc", 1000), ("nmea", 200)]:
            log, values = site.folder / f"flight.{form}", f"format={form} passes={passes} lat=52 lon=20 date=010626"
            log.write_text(
                output("awk", *(f"-v{value}" for value in values.split()), "-f", ROOT / "scripts/lib/flight.awk")
            )
            megabytes = LOGS * log.stat().st_size / 1e6
            for _ in range(rounds):
                native_seconds = float(output(ROOT / "plugins/target/release/examples/native", log, LOGS))
                report.figures[f"partner-log on {form.upper()}, MB/s"].append(
                    megabytes / sandboxed_seconds(site, log.name)
                )
                report.figures[f"The same natively on {form.upper()}, MB/s"].append(megabytes / native_seconds)
