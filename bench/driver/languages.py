"""The `languages` part, which measures the start and the throughput of Python and JavaScript plugins."""

import shutil
import time
from pathlib import Path

from host import REUSE, Deployment
from meter import Drain
from peers import LIBRARIES
from process import ROOT, WHARFAGE, run
from report import Report
from throughput import fill_and_drain

PROJECTS = ROOT / "target/bench-plugins"
FRESH_BACKLOG = 15_000
REUSED_BACKLOG = 50_000
# These names keep this part's rounds apart from those in which `drain` measures the same peers.
CELERY = "Celery, beside the languages"
DRAMATIQ = "Dramatiq, beside the languages"


def build_plugin(language: str, source: str) -> Path:
    """Builds a file from bench/plugins as its author would, and returns the `.wasm` file."""
    project = PROJECTS / language
    if project.exists():
        run(WHARFAGE, "plugin", "upgrade", project)
    else:
        run(WHARFAGE, "plugin", "new", project, "--lang", language, "--name", "bench")
    shutil.copy(ROOT / "bench/plugins" / source, project)
    run(WHARFAGE, "plugin", "build", project)
    return project / "bench.wasm"


def seconds_to_start(deployment: Deployment) -> float:
    started = time.perf_counter()
    with deployment.start() as host:
        host.wait_for_log("consuming")
        return time.perf_counter() - started


def drain_reused(deployment: Deployment) -> Drain:
    """Measures a deployment with its instances reused, and then restores its configuration."""
    # The configuration is rewritten in place, so that the deployment keeps its cache.
    fresh_config = deployment.config_file.read_text()
    deployment.config_file.write_text(fresh_config.replace("[[routes]]", f"{REUSE}\n[[routes]]"))
    drain = fill_and_drain(deployment, REUSED_BACKLOG)
    deployment.config_file.write_text(fresh_config)
    return drain


def measure_round(report: Report, python: Deployment, javascript: Deployment) -> None:
    """Measures each peer between the two plugins, so that the rates in a ratio are close in time."""
    report.figures["Cached start with Python, s"].append(seconds_to_start(python))
    report.figures["Cached start with JavaScript, s"].append(seconds_to_start(javascript))
    report.drains["Wharfage, Python, fresh"].append(fill_and_drain(python, FRESH_BACKLOG))
    report.drains[CELERY].append(LIBRARIES["Celery"].measure())
    report.drains["Wharfage, JavaScript, fresh"].append(fill_and_drain(javascript, FRESH_BACKLOG))
    report.drains["Wharfage, Python, reused"].append(drain_reused(python))
    report.drains[DRAMATIQ].append(LIBRARIES["Dramatiq"].measure())
    report.drains["Wharfage, JavaScript, reused"].append(drain_reused(javascript))


def languages(report: Report, rounds: int) -> None:
    with (
        Deployment(wasm_file=build_plugin("python", "app.py")) as python,
        Deployment(wasm_file=build_plugin("js", "index.js")) as javascript,
    ):
        report.figures["Cold start with Python, s"].append(seconds_to_start(python))
        report.figures["Cold start with JavaScript, s"].append(seconds_to_start(javascript))
        for _ in range(rounds):
            measure_round(report, python, javascript)

    cached = report.median_figure("Cached start with Python, s")
    cold = report.median_figure("Cold start with Python, s")
    report.add_target("Cached Python start, to cold", cached / cold, "at most", 0.1)
    rate = report.median_rate
    report.add_target("Python, fresh, to Celery", rate("Wharfage, Python, fresh") / rate(CELERY), "at least", 1.0)
    report.add_target("Python, reused, to Dramatiq", rate("Wharfage, Python, reused") / rate(DRAMATIQ), "at least", 2.0)
    report.add_target(
        "JavaScript, fresh, to Celery", rate("Wharfage, JavaScript, fresh") / rate(CELERY), "at least", 3.0
    )
