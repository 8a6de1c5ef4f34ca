"""Configuring and running Wharfage as it is shipped."""

import http.client
import json
import re
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from process import ROOT, WHARFAGE, Process, run, run_native

PLUGINS = ROOT / "plugins/target/wasm32-unknown-unknown/release"
QUEUE = "tasks"
DEAD_LETTER_QUEUE = "tasks_failed"
ARCHIVE_QUEUE = "tasks_archive"
# With this line in its configuration, a plugin's instances are reused for many messages.
REUSE = "reuse = 10000"
CONFIG = """
admin = {{ listen = "127.0.0.1:0", tokens = [{{ name = "bench", token = "bench-token", role = "admin" }}] }}
{top_level}
[queues.tasks]
partner_from = "/partnerCode"
{queue}
labels = {{ x-customer-id = "/customerId", x-log-filename = "/logFileName" }}
[plugins.bench]
path = "{wasm_file}"
{plugin}
[[routes]]
queue = "tasks"
task_type = "*"
handler = "bench"
{route}
"""


class Host(Process):
    """A running `wharfage run`, and a client for its API."""

    _address: str | None = None

    def wait_for_address(self) -> str:
        """Waits until the host is listening, and returns the address of its API."""
        if self._address is None:
            self.wait_for_log("listening")
            self._address = str(re.findall(r"address=(\S+)", self.log()[:2000])[0])
        return self._address

    def send(self, method: str, path: str, token: str = "bench-token") -> tuple[int, str]:
        """Returns the status and the body of the response to a request, even if it is refused."""
        self.check_running()
        connection = http.client.HTTPConnection(self.wait_for_address())
        connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        body = response.read().decode()
        connection.close()
        return response.status, body

    def request(self, method: str, path: str) -> tuple[float, str]:
        """Returns the number of seconds that a request took, and the body of its response."""
        self.wait_for_address()
        started = time.perf_counter()
        status, body = self.send(method, path)
        seconds = time.perf_counter() - started
        if status != 200:
            raise RuntimeError(f"{path}: {body}")
        return seconds, body

    def dlq_request(self, method: str, path: str) -> tuple[float, Any]:
        """Sends a request to the queue's dead-letter API, and parses the response as JSON."""
        seconds, body = self.request(method, f"/api/dlq/{QUEUE}/{path}")
        return seconds, json.loads(body)

    def metric(self, name: str, label: str = "") -> float:
        """Returns the sum of a metric's series, or of only those that have `label`."""
        _, metrics = self.request("GET", "/metrics")
        total = 0.0
        for line in metrics.splitlines():
            if line.startswith(f"wharfage_{name}{{") and label in line:
                total += float(line.split()[-1])
        return total

    def count(self, outcome: str) -> int:
        """Returns the number of messages that have had this outcome."""
        return int(self.metric("messages_total", f'outcome="{outcome}"'))


class CustomDeployment:
    """A folder with a configuration, and its queues. Both are deleted at the end of a `with` block.

    `files` has the contents of each file by its path in the folder, and must have `wharfage.toml`.
    """

    def __init__(self, files: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self.config_file = self.folder / "wharfage.toml"
        for name, contents in files.items():
            file = self.folder / name
            file.parent.mkdir(exist_ok=True)
            file.write_text(contents)
        self._command = [WHARFAGE, "--config", self.config_file]
        topology = json.loads(self.run("topology", "apply", "--json"))
        self._queues = [declared["name"] for declared in topology["queues"]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run_native("delete", *self._queues)
        self._folder.cleanup()

    def run(self, *arguments: object) -> str:
        """Runs a `wharfage` command with this configuration, and returns its output."""
        return run(*self._command, *arguments)

    def start(self, *arguments: str) -> Host:
        return Host([*self._command, "run", *arguments])


class Deployment(CustomDeployment):
    """A deployment with one queue and one route.

    `plugin`, `route`, `queue` and `top_level` are lines of TOML to add to those parts of `CONFIG`.
    """

    def __init__(
        self,
        *,
        plugin: str = "",
        route: str = "",
        queue: str = "",
        top_level: str = "",
        wasm_file: Path = PLUGINS / "bench_plugin.wasm",
    ) -> None:
        config = CONFIG.format(wasm_file=wasm_file, plugin=plugin, route=route, queue=queue, top_level=top_level)
        super().__init__({"wharfage.toml": config})
