"""Timing a consumer from outside, by its queue's depth, so that all consumers are timed alike."""

import os
import subprocess
import time
from dataclasses import dataclass

from process import MAX_WAIT_SECONDS, NATIVE, Process, run, run_native, wait_until


@dataclass
class Drain:
    """How a consumer performed while it emptied a queue."""

    per_second: float
    cpu_us_per_message: float
    peak_mb: float


@dataclass
class Sample:
    """One reading of a queue's depth."""

    at_seconds: float
    depth: int
    # This is the consumer's CPU time so far, or 0 if it was not read for this sample.
    cpu_seconds: float


def depth(queue: str) -> int:
    """Returns the number of messages that are ready in a queue."""
    return int(run_native("depth", queue).split()[1])


def wait_for_depth(queue: str, count: int) -> None:
    wait_until(f"{count} messages in {queue}", lambda: depth(queue) == count)


def count_unacknowledged() -> int:
    """Counts the messages that consumers have received but not acknowledged.

    A channel with no consumer is left out, because the bare republishing loop holds a sample dead
    letter on the channel that it publishes on.
    """
    channels = run(os.environ["RABBITMQCTL"], "-s", "list_channels", "consumer_count", "messages_unacknowledged")
    total = 0
    for channel in channels.splitlines():
        consumers, unacknowledged = channel.split()
        if int(consumers) > 0:
            total += int(unacknowledged)
    return total


def wait_for_acks(queue: str) -> None:
    """Waits until every message in a queue has been delivered and acknowledged.

    An empty queue is not enough, because Celery can hold its last acknowledgements for ten seconds.
    """
    wait_for_depth(queue, 0)
    wait_until(f"the last acknowledgements on {queue}", lambda: count_unacknowledged() == 0)


def expect(description: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{description}: {found}, not {wanted}")


def expect_empty(*queues: str) -> None:
    """Checks queues after their consumer has stopped, which requeues any unacknowledged messages."""
    time.sleep(0.2)
    for queue in queues:
        expect(f"messages left in {queue}", depth(queue), 0)


def measure_drain(consumer: Process, queue: str, count: int) -> Drain:
    """Measures a consumer while it empties a queue of `count` messages.

    The first tenth is left out, as the time for starting and warming up. The measurement ends as
    the last messages are delivered.
    """
    samples = sample_until_empty(consumer, queue, count)
    first = samples[0]
    last = [sample for sample in samples if sample.cpu_seconds][-1]
    handled = first.depth - last.depth
    return Drain(
        per_second=handled / (last.at_seconds - first.at_seconds),
        cpu_us_per_message=(last.cpu_seconds - first.cpu_seconds) * 1e6 / handled,
        peak_mb=consumer.peak_mb(),
    )


def sample_until_empty(consumer: Process, queue: str, count: int) -> list[Sample]:
    samples: list[Sample] = []
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    with subprocess.Popen([NATIVE, "watch", queue], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            for line in watcher.stdout or []:
                at_us, remaining = map(int, line.split())
                consumer.check_running()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{remaining} messages are still in {queue}")
                if remaining == 0:
                    break
                if remaining <= 0.9 * count:
                    # Only the first and the last sample need the CPU time.
                    may_be_first_or_last = not samples or remaining < 0.2 * count
                    cpu_seconds = consumer.cpu_seconds() if may_be_first_or_last else 0
                    samples.append(Sample(at_us / 1e6, remaining, cpu_seconds))
        finally:
            watcher.terminate()
    return samples
