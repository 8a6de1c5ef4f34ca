"""The `flight-logs` part, which compares computation in the sandbox with the same code run natively."""

import json

from host import PLUGINS, QUEUE, Deployment
from meter import expect
from process import ROOT, run, wait_until
from report import Report

NATIVE_PARSER = ROOT / "plugins/target/release/examples/native"
# Each measurement parses the same log this many times.
REPEATS = 10
# The number of passes sets the length of the generated flight.
PASSES_BY_FORMAT = {"igc": 1000, "nmea": 200}
PLUGIN_CONFIG = 'concurrency = 1\nallow = { files.logs = ".", publish = [{ routing_key = "flight_summaries" }] }'


def generate_log(log_format: str, passes: int) -> str:
    variables = [f"format={log_format}", f"passes={passes}", "lat=52", "lon=20", "date=010626"]
    options = [f"-v{variable}" for variable in variables]
    return run("awk", *options, "-f", ROOT / "scripts/lib/flight.awk")


def seconds_in_sandbox(deployment: Deployment, file_name: str) -> float:
    """Returns the total time that the plugin's handler takes to parse a log `REPEATS` times."""
    task = {
        "type": "LOG",
        "logFileName": file_name,
        "customerId": "1",
        "partnerCode": "1",
        "aircraftId": "1",
        "logId": "1",
    }
    tasks_file = deployment.folder / "tasks.jsonl"
    tasks_file.write_text(f"{json.dumps(task)}\n" * REPEATS)
    deployment.run("publish", QUEUE, tasks_file)
    with deployment.start() as host:
        wait_until("the summaries", lambda: host.metric("messages_total") == REPEATS, interval=0.5)
        expect("summaries", host.count("done"), REPEATS)
        return host.metric("handler_seconds_sum")


def flight_logs(report: Report, rounds: int) -> None:
    with Deployment(plugin=PLUGIN_CONFIG, wasm_file=PLUGINS / "partner_log.wasm") as deployment:
        for log_format, passes in PASSES_BY_FORMAT.items():
            log = deployment.folder / f"flight.{log_format}"
            log.write_text(generate_log(log_format, passes))
            megabytes = REPEATS * log.stat().st_size / 1e6
            name = log_format.upper()
            ours = f"partner-log on {name}, MB/s"
            native = f"The same natively on {name}, MB/s"
            for _ in range(rounds):
                native_seconds = float(run(NATIVE_PARSER, log, REPEATS))
                sandbox_seconds = seconds_in_sandbox(deployment, log.name)
                report.figures[ours].append(megabytes / sandbox_seconds)
                report.figures[native].append(megabytes / native_seconds)
            ratio = report.median_figure(ours) / report.median_figure(native)
            report.add_target(f"partner-log on {name}, to native", ratio, "at least", 0.75)
