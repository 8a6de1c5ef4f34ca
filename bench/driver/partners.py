"""The `partners` part, which measures what many partner files and many plugins cost a host."""

import json
import re
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from host import PLUGINS, QUEUE, CustomDeployment, Host
from languages import build_plugin
from meter import expect
from process import run_native, wait_until
from report import Report

RUST_PLUGIN = PLUGINS / "bench_plugin.wasm"
PARTNER_FILES = 1000
CHANGES_PER_ROUND = 6
DISTINCT_PLUGINS = 300
# Each JavaScript plugin takes several seconds to compile.
JAVASCRIPT_PLUGINS = 6
# Any token opens this path, and the answer costs the host little.
TOKEN_CHECK_PATH = "/api/openapi.json"

# The main file has no route, so a task is done only if its own partner's file is in effect.
MAIN_CONFIG = f"""include = ["partners/*.toml"]
[admin]
listen = "127.0.0.1:0"
open_status = true
tokens = [{{ name = "bench", token = "bench-token", role = "admin" }}]
[cache]
path = "cache"
[queues.{QUEUE}]
partner_from = "/partnerCode"
"""
PARTNER_CONFIG = """[plugins.p{number}]
path = "{wasm_file}"
owner = "P{number}"
[[routes]]
queue = "{queue}"
task_type = "*"
handler = "p{number}"
[[admin.tokens]]
name = "p{number}"
token = "{token}"
role = "partner"
partner = "P{number}"
"""


def partner_file(number: int) -> str:
    return f"partners/p{number}.toml"


def new_token() -> str:
    """Returns a token that is too long for the host to treat as a possible guess, and delay."""
    return secrets.token_hex(24)


class PartnerDeployment(CustomDeployment):
    """A deployment with a partner for each of `wasm_files`. The partners are numbered from 0."""

    def __init__(self, wasm_files: list[Path]) -> None:
        self.partner_count = len(wasm_files)
        self.tokens = [new_token() for _ in wasm_files]
        self._wasm_files = wasm_files
        files = {partner_file(number): self._partner_config(number) for number in range(self.partner_count)}
        super().__init__({"wharfage.toml": MAIN_CONFIG, **files})

    def change_token(self, number: int) -> None:
        self.tokens[number] = new_token()
        (self.folder / partner_file(number)).write_text(self._partner_config(number))

    def fill_cache(self) -> None:
        with self.start_until_ready(is_cached=False):
            pass

    @contextmanager
    def start_until_ready(self, *, is_cached: bool) -> Iterator[tuple[Host, float]]:
        """Gives a ready host, and the seconds from the start of its process until it was ready."""
        started = time.perf_counter()
        with self.start() as host:
            wait_until("/ready", lambda: host.send("GET", "/ready")[0] == 200, interval=0.02)
            seconds = time.perf_counter() - started
            # A host is also ready when it has left out a file, so its log must show every plugin.
            loaded = re.findall(r"\bloaded plugin=\S+ sha256=(\S+) cached=(\w+)", host.log())
            expect("plugins loaded", len(loaded), self.partner_count)
            expect("distinct plugins", len({digest for digest, _ in loaded}), len(set(self._wasm_files)))
            expect("loaded from the cache", {cached == "true" for _, cached in loaded}, {is_cached})
            yield host, seconds

    def run_a_task_for_each_partner(self, host: Host) -> None:
        """Returns when all the tasks have succeeded and the host is idle again."""
        names = ",".join(f"P{number}" for number in range(self.partner_count))
        run_native("fill", QUEUE, self.partner_count, "WORK", "--partners", names)
        wait_until("every partner's task", lambda: host.count("done") == self.partner_count, interval=0.5)
        host.wait_until_idle()

    def _partner_config(self, number: int) -> str:
        wasm_file = self._wasm_files[number]
        return PARTNER_CONFIG.format(number=number, wasm_file=wasm_file, queue=QUEUE, token=self.tokens[number])


@contextmanager
def distinct_copies(wasm_file: Path, count: int) -> Iterator[list[Path]]:
    """Gives copies of a plugin that differ in a custom section, so that no two have one digest."""
    code = wasm_file.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        copies = [Path(folder) / f"{number}.wasm" for number in range(count)]
        for number, copy in enumerate(copies):
            name = f"copy-{number}".encode()
            # The section has the id 0, its size, and its name's length. Each fits in one byte.
            copy.write_bytes(code + bytes([0, len(name) + 1, len(name)]) + name)
        yield copies


def seconds_to_change_token(deployment: PartnerDeployment, host: Host, number: int) -> float:
    """Returns the time from writing a file until its old token is refused and its new one accepted."""

    def status_with(token: str) -> int:
        return host.send("GET", TOKEN_CHECK_PATH, token)[0]

    old_token = deployment.tokens[number]
    expect("status with the token before its change", status_with(old_token), 200)
    started = time.perf_counter()
    deployment.change_token(number)
    # The host delays repeated wrong tokens, so polling with the new token would measure that delay.
    wait_until("the old token's refusal", lambda: status_with(old_token) == 401)
    wait_until("the new token's acceptance", lambda: status_with(deployment.tokens[number]) == 200)
    return time.perf_counter() - started


def audited_reloads(host: Host) -> list[str]:
    """Returns the detail of each reload in the audit log."""
    _, body = host.request("GET", "/api/audit")
    return [entry["detail"] for entry in json.loads(body)["entries"] if entry["action"] == "reload"]


def measure_change(deployment: PartnerDeployment, host: Host, number: int) -> tuple[float, set[int]]:
    """Changes a partner's file. Returns the seconds that it took, and the other partners it touched.

    A partner counts as touched if the log names it in a load or a reload, or the audit log does.
    """
    log_start = len(host.log())
    audited_before = audited_reloads(host)

    def new_log_lines() -> list[str]:
        return [line for line in host.log()[log_start:].splitlines() if re.search(r"\b(re)?loaded\b", line)]

    def new_audit_details() -> list[str]:
        return [detail for detail in audited_reloads(host) if detail not in audited_before]

    seconds = seconds_to_change_token(deployment, host, number)
    # Finding no other partner means something only if both records name the file that did change.
    file = partner_file(number)
    wait_until(f"{file} in the log", lambda: any(file in line for line in new_log_lines()))
    wait_until(f"{file} in the audit log", lambda: any(file in detail for detail in new_audit_details()))
    host.wait_until_idle()
    records = "\n".join([*new_log_lines(), *new_audit_details()])
    named = {int(digits) for digits in re.findall(r"\b[pP](\d+)\b", records)}
    return seconds, named - {number}


def measure_changes(deployment: PartnerDeployment, host: Host) -> tuple[float, int]:
    """Returns the seconds of the slowest of several changes, and how many other partners they touched."""
    slowest = 0.0
    touched: set[int] = set()
    for change in range(CHANGES_PER_ROUND):
        # The host polls its files, so the writes must fall at different points of its cycle.
        time.sleep(change / CHANGES_PER_ROUND)
        number = change * (deployment.partner_count - 1) // (CHANGES_PER_ROUND - 1)
        seconds, others = measure_change(deployment, host, number)
        slowest = max(slowest, seconds)
        touched |= others
    return slowest, len(touched)


def measure_partner_files(report: Report, rounds: int) -> None:
    """Measures partners that share one Rust plugin. Each round starts with an empty cache."""
    name = f"{PARTNER_FILES:,} partner files"
    start = f"{name}: cold start to ready, s"
    when_ready = f"{name}: resident when ready, MiB"
    after_tasks = f"{name}: resident after a task for each, MiB"
    change = f"{name}: slowest change to one file, s"
    touched = f"{name}: other partners touched by changes"
    for _ in range(rounds):
        with (
            PartnerDeployment([RUST_PLUGIN] * PARTNER_FILES) as deployment,
            deployment.start_until_ready(is_cached=False) as (host, seconds),
        ):
            report.figures[start].append(seconds)
            report.figures[when_ready].append(host.memory_mib("VmRSS"))
            deployment.run_a_task_for_each_partner(host)
            report.figures[after_tasks].append(host.memory_mib("VmRSS"))
            slowest, others = measure_changes(deployment, host)
            report.figures[change].append(slowest)
            report.figures[touched].append(others)
    report.add_target(start, report.median_figure(start), "under", 10)
    report.add_target(when_ready, report.median_figure(when_ready), "under", 300)
    report.add_target(after_tasks, report.median_figure(after_tasks), "under", 300)
    report.add_target(change, max(report.figures[change]), "at most", 2)
    report.add_target(touched, max(report.figures[touched]), "at most", 0)


def measure_distinct_plugins(report: Report, rounds: int) -> None:
    """Measures partners that each have their own Rust plugin, which is already in the cache."""
    name = f"{DISTINCT_PLUGINS} distinct plugins"
    start = f"{name}: cached start to ready, s"
    fallbacks = f"{name}: pools with no address space"
    with distinct_copies(RUST_PLUGIN, DISTINCT_PLUGINS) as copies, PartnerDeployment(copies) as deployment:
        deployment.fill_cache()
        for _ in range(rounds):
            with deployment.start_until_ready(is_cached=True) as (host, seconds):
                report.figures[start].append(seconds)
                report.figures[f"{name}: resident when ready, MiB"].append(host.memory_mib("VmRSS"))
                report.figures[f"{name}: address space when ready, GiB"].append(host.memory_mib("VmSize") / 1024)
                # Every plugin runs, so that a fallback at a plugin's first use is counted too.
                deployment.run_a_task_for_each_partner(host)
                report.figures[f"{name}: resident after a task for each, MiB"].append(host.memory_mib("VmRSS"))
                report.figures[fallbacks].append(host.log().count("no address space for a pool"))
    report.add_target(start, report.median_figure(start), "under", 5)
    report.add_target(fallbacks, max(report.figures[fallbacks]), "at most", 0)


def idle_memory_mib(deployment: PartnerDeployment) -> dict[str, float]:
    """Starts a host from its cache, and returns its memory before and after each plugin has run."""
    with deployment.start_until_ready(is_cached=True) as (host, _):
        host.wait_until_idle()
        before_tasks = host.memory_mib("VmRSS")
        deployment.run_a_task_for_each_partner(host)
        return {
            "VmRSS before any task": before_tasks,
            "VmRSS after one task": host.memory_mib("VmRSS"),
            "RssAnon after one task": host.memory_mib("RssAnon"),
        }


def idle_memory_by_round(wasm_files: list[Path], rounds: int) -> list[dict[str, float]]:
    with PartnerDeployment(wasm_files) as deployment:
        deployment.fill_cache()
        return [idle_memory_mib(deployment) for _ in range(rounds)]


def measure_javascript_plugins(report: Report, rounds: int) -> None:
    """Compares a host that has several idle JavaScript plugins with a host that has one."""
    with distinct_copies(build_plugin("js", "index.js"), JAVASCRIPT_PLUGINS) as copies:
        with_one = idle_memory_by_round(copies[:1], rounds)
        with_all = idle_memory_by_round(copies, rounds)
    for one, several in zip(with_one, with_all, strict=True):
        for measure in one:
            each = (several[measure] - one[measure]) / (JAVASCRIPT_PLUGINS - 1)
            report.figures[f"Each further idle JavaScript plugin: {measure}, MiB"].append(each)


def partners(report: Report, rounds: int) -> None:
    measure_partner_files(report, rounds)
    measure_distinct_plugins(report, rounds)
    measure_javascript_plugins(report, rounds)
