"""The `languages` part, which measures the start and the throughput of Python and JavaScript plugins."""

import shutil
import time
from pathlib import Path

from host import REUSE, Deployment
from process import ROOT, WHARFAGE, run
from report import Report
from throughput import fill_and_drain

PROJECTS = ROOT / "target/bench-plugins"


def build_plugin(language: str, source: str) -> Path:
    """Builds a file from bench/plugins as its author would, and returns the `.wasm` file."""
    project = PROJECTS / language
    if not project.exists():
        run(WHARFAGE, "plugin", "new", project, "--lang", language, "--name", "bench")
    shutil.copy(ROOT / "bench/plugins" / source, project)
    run(WHARFAGE, "plugin", "build", project)
    return project / "bench.wasm"


def seconds_to_start(deployment: Deployment) -> float:
    started = time.perf_counter()
    with deployment.start() as host:
        host.wait_for_log("consuming")
        return time.perf_counter() - started


def measure_language(report: Report, rounds: int, name: str, wasm_file: Path) -> None:
    with Deployment(wasm_file=wasm_file) as deployment:
        report.figures[f"Cold start with {name}, s"].append(seconds_to_start(deployment))
        # The configuration is rewritten in place, so that the deployment keeps its cache.
        fresh_config = deployment.config_file.read_text()
        reused_config = fresh_config.replace("[[routes]]", f"{REUSE}\n[[routes]]")
        for _ in range(rounds):
            report.figures[f"Cached start with {name}, s"].append(seconds_to_start(deployment))
            deployment.config_file.write_text(fresh_config)
            report.drains[f"Wharfage, {name}, fresh"].append(fill_and_drain(deployment, 5000))
            deployment.config_file.write_text(reused_config)
            report.drains[f"Wharfage, {name}, reused"].append(fill_and_drain(deployment, 30_000))


def languages(report: Report, rounds: int) -> None:
    python_plugin = build_plugin("python", "app.py")
    javascript_plugin = build_plugin("js", "index.js")
    measure_language(report, rounds, "Python", python_plugin)
    measure_language(report, rounds, "JavaScript", javascript_plugin)
    cached = report.median_figure("Cached start with Python, s")
    cold = report.median_figure("Cold start with Python, s")
    report.add_target("Cached Python start, to cold", cached / cold, "at most", 0.1)
