"""Timing a consumer from outside, by its queue's depth, so that all are timed alike."""

import os
import subprocess
import time
from dataclasses import dataclass

from process import PATIENCE, RELEASE, Process, native, output, until


@dataclass
class Drain:
    per_second: float
    cpu_us: float
    peak_mb: float


def depth(queue: str) -> int:
    return int(native("depth", queue).split()[1])


def wait_for_depth(queue: str, count: int) -> None:
    until(f"{count} messages in {queue}", lambda: depth(queue) == count)


def unacknowledged() -> int:
    """By consumers only: the bare loop holds a sample letter on the channel that it publishes on."""
    channels = output(os.environ["RABBITMQCTL"], "-s", "list_channels", "consumer_count", "messages_unacknowledged")
    return sum(int(held) for consumers, held in map(str.split, channels.splitlines()) if int(consumers))


def wait_for_acks(queue: str) -> None:
    """An empty queue is not enough: Celery can hold its last acknowledgements for ten seconds."""
    wait_for_depth(queue, 0)
    until(f"the last acknowledgements on {queue}", lambda: unacknowledged() == 0)


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: {found}, not {wanted}")


def drain(consumer: Process, queue: str, count: int) -> Drain:
    """Leaves out the first tenth, for starting and warming up, and ends as the last messages are delivered."""
    readings: list[tuple[float, int, float]] = []
    deadline = time.monotonic() + PATIENCE
    with subprocess.Popen([RELEASE / "examples/native", "watch", queue], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            for line in watcher.stdout or []:
                at, left = map(int, line.split())
                consumer.check()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{left} messages are still in {queue}")
                if left == 0:
                    break
                if left <= 0.9 * count:
                    is_an_end = not readings or left < 0.2 * count
                    readings.append((at / 1e6, left, consumer.cpu_seconds() if is_an_end else 0))
        finally:
            watcher.terminate()
    (began, before, cpu_before), (ended, after, cpu_after) = readings[0], [one for one in readings if one[2]][-1]
    handled = before - after
    return Drain(handled / (ended - began), (cpu_after - cpu_before) * 1e6 / handled, consumer.peak_mb())


def expect_empty(queue: str) -> None:
    """Once its consumer has gone, what that did not acknowledge is back in the queue."""
    time.sleep(0.2)
    expect(f"messages left in {queue}", depth(queue), 0)
