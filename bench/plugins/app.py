"""The benchmark's Python plugin. Like every consumer in the benchmark, it reads one field."""

from wharfage import Failure, Task


def handle(task: Task) -> None:
    if not task.field("logId", str).startswith("log_"):
        raise Failure("that is no log", "validation")
