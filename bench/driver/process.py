"""Starting programs, and reading how much CPU time and memory they use."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "target/release"
WHARFAGE = RELEASE / "wharfage"
# This is the benchmark's own tool, whose source is in bench/native.
NATIVE = RELEASE / "examples/native"
MAX_WAIT_SECONDS = 120

Command = Sequence[object]


def run(*command: object) -> str:
    """Runs a program to its end, and returns its standard output. The program must succeed."""
    arguments = [str(part) for part in command]
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_native(*arguments: object) -> str:
    return run(NATIVE, *arguments)


def wait_until(description: str, condition: Callable[[], object], interval: float = 0.05) -> None:
    """Polls `condition` until it is true. `description` names it in the error after a timeout."""
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {description}")
        time.sleep(interval)


class Process:
    """A running program, whose output goes to a file. It is stopped at the end of a `with` block.

    Its CPU time and memory include those of its child processes.
    """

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
        self._child.wait(MAX_WAIT_SECONDS)
        self._log.close()

    def log(self) -> str:
        """Returns all that the program has printed so far."""
        return Path(self._log.name).read_text()

    def check_running(self) -> None:
        if self._child.poll() is not None:
            raise ChildProcessError(f"{self._child.args!r} ended:\n{self.log()[-2000:]}")

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Keeps the program from running until the end of a `with` block. Its children go on."""
        self._child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._child.send_signal(signal.SIGCONT)

    def wait_for_log(self, text: str) -> None:
        def is_logged() -> bool:
            self.check_running()
            return text in self.log()

        wait_until(repr(text), is_logged, interval=0.002)

    def wait_until_idle(self) -> None:
        def is_idle() -> bool:
            before = self.cpu_seconds()
            time.sleep(1.5)
            return self.cpu_seconds() - before < 0.1

        wait_until("it to be idle", is_idle)

    def cpu_seconds(self) -> float:
        ticks = 0
        for folder in self._proc_folders():
            # The program's name is in brackets and may contain spaces, so counting starts after it.
            fields = (folder / "stat").read_text().rpartition(")")[2].split()
            user_ticks = int(fields[11])
            system_ticks = int(fields[12])
            ticks += user_ticks + system_ticks
        return ticks / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        """Returns the sum of each process's peak resident memory."""
        kibibytes = 0
        for folder in self._proc_folders():
            for line in (folder / "status").read_text().splitlines():
                if line.startswith("VmHWM"):
                    kibibytes += int(line.split()[1])
        return kibibytes * 1024 / 1e6

    def memory_mib(self, field: str) -> float:
        """Returns the sum over the processes of a field in /proc/PID/status, such as `VmRSS`."""
        kibibytes = 0
        for folder in self._proc_folders():
            fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
            kibibytes += int(fields[field].split()[0])
        return kibibytes / 1024

    def _proc_folders(self) -> list[Path]:
        """Returns the folders in /proc of the program and of all its descendants."""
        folders = [Path(f"/proc/{self._child.pid}")]
        # The loop also visits the folders that it appends.
        for folder in folders:
            for children in folder.glob("task/*/children"):
                try:
                    folders += [Path(f"/proc/{pid}") for pid in children.read_text().split()]
                except OSError:  # The thread has ended.
                    continue
        return folders
