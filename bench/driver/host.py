"""Wharfage as it is shipped, with one queue and one route."""

import http.client
import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from process import RELEASE, ROOT, Process, native, output

PLUGINS = ROOT / "plugins/target/wasm32-unknown-unknown/release"
QUEUE, LETTERS, TO_ARCHIVE = "tasks", "tasks_failed", "tasks_archive"
CONFIG = """
admin = {{ listen = "127.0.0.1:0", tokens = [{{ name = "bench", token = "bench-token", role = "admin" }}] }}
{more}
[queues.tasks]
partner_from = "/partnerCode"
{queue}
labels = {{ x-customer-id = "/customerId", x-log-filename = "/logFileName" }}
[plugins.bench]
path = "{path}"
{plugin}
[[routes]]
queue = "tasks"
task_type = "*"
handler = "bench"
{route}
"""


class Site:
    """A folder with a configuration, and its queues. Both are deleted at the end of a `with`."""

    def __init__(
        self,
        plugin: str = "",
        route: str = "",
        queue: str = "",
        more: str = "",
        path: Path = PLUGINS / "bench_plugin.wasm",
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        (self.folder / "wharfage.toml").write_text(
            CONFIG.format(path=path, plugin=plugin, route=route, queue=queue, more=more)
        )
        self.command = [RELEASE / "wharfage", "--config", self.folder / "wharfage.toml"]
        self.queues = [queue["name"] for queue in json.loads(self.run("topology", "apply", "--json"))["queues"]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        native("delete", *self.queues)
        self._folder.cleanup()

    def run(self, *arguments: object) -> str:
        return output(*self.command, *arguments)

    def start(self, *arguments: str) -> "Host":
        return Host([*self.command, "run", *arguments])


class Host(Process):
    def call(self, method: str, path: str) -> tuple[float, str]:
        """How many seconds a request took, and its reply."""
        self.wait_for("listening")
        connection = http.client.HTTPConnection(re.findall(r"address=(\S+)", self.log()[:2000])[0])
        began = time.perf_counter()
        connection.request(method, path, headers={"Authorization": "Bearer bench-token"})
        reply = connection.getresponse()
        text = reply.read().decode()
        took = time.perf_counter() - began
        connection.close()
        if reply.status != 200:
            raise RuntimeError(f"{path}: {text}")
        return took, text

    def on_letters(self, method: str, path: str) -> tuple[float, Any]:
        took, text = self.call(method, f"/api/dlq/{QUEUE}/{path}")
        return took, json.loads(text)

    def metric(self, name: str, label: str = "") -> float:
        lines = self.call("GET", "/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"wharfage_{name}{{") and label in line)

    def count(self, outcome: str) -> int:
        return int(self.metric("messages_total", f'outcome="{outcome}"'))
