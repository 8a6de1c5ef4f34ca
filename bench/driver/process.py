"""Starting programs, and reading what they use."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "target/release"
PATIENCE = 120

Command = Sequence[object]


def output(*command: object) -> str:
    return subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def native(*arguments: object) -> str:
    return output(RELEASE / "examples/native", *arguments)


def until(what: str, holds: Callable[[], object], pause: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)


class Process:
    """A program and its children, whose output goes to a file. It is stopped at the end of a `with`."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 (the end of the `with` closes it)
        self._child = subprocess.Popen(
            [str(part) for part in command],
            env={**os.environ, **(env or {})},
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.send_signal(signal.SIGTERM)
        self._child.wait(PATIENCE)
        self._log.close()

    def log(self) -> str:
        return Path(self._log.name).read_text()

    def check(self) -> None:
        if self._child.poll() is not None:
            raise ChildProcessError(f"{self._child.args!r} ended:\n{self.log()[-2000:]}")

    def wait_for(self, words: str) -> None:
        def has_said_it() -> bool:
            self.check()
            return words in self.log()

        until(repr(words), has_said_it, 0.002)

    def family(self) -> list[Path]:
        found = [Path(f"/proc/{self._child.pid}")]
        for process in found:
            for children in process.glob("task/*/children"):
                try:
                    found += [Path(f"/proc/{pid}") for pid in children.read_text().split()]
                except OSError:  # The thread has ended.
                    continue
        return found

    def cpu_seconds(self) -> float:
        fields = [(process / "stat").read_text().rpartition(")")[2].split() for process in self.family()]
        return sum(int(stat[11]) + int(stat[12]) for stat in fields) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        lines = [line for process in self.family() for line in (process / "status").read_text().splitlines()]
        return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6

    def wait_until_idle(self) -> None:
        def is_idle() -> bool:
            before = self.cpu_seconds()
            time.sleep(1.5)
            return self.cpu_seconds() - before < 0.1

        until("it to be idle", is_idle)
