"""The steps around a call into app.py, which the handler and the classifier share."""

import importlib
import inspect
import logging
import os
import random
import sys
import traceback
from collections.abc import Callable
from datetime import timedelta
from typing import cast

from wit_world.imports import types

from . import context
from ._task import Task

MAX_CAUSE_DEPTH = 5


class HostLogHandler(logging.Handler):
    """Sends the records of the `logging` module to the host's log."""

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        if record.levelno >= logging.ERROR:
            context.error(message)
        elif record.levelno >= logging.WARNING:
            context.warn(message)
        elif record.levelno >= logging.INFO:
            context.info(message)
        else:
            context.debug(message)


def begin_run(task: types.Task) -> Task:
    """Prepares the interpreter for a run, and returns the task in the form that app.py receives."""
    # Every instance starts from the same snapshot, which includes the random generator's state.
    random.seed(os.urandom(16))
    # Logging cannot be set up earlier, because the host cannot be called during the plugin's build.
    logging.basicConfig(
        handlers=[HostLogHandler()],
        format="%(message)s",
        level=min(logging.root.level, logging.INFO),
        force=True,
    )
    return Task(
        id=task.id,
        task_type=task.task_type,
        queue=task.queue,
        partner=task.partner,
        attempt=task.attempt,
        max_attempts=task.max_attempts,
        timeout=timedelta(milliseconds=task.timeout_ms),
        properties=dict(task.properties),
        headers=dict(task.headers),
        body=task.body,
    )


def flush_output() -> None:
    """Sends whatever `print` has buffered to the host's log."""
    sys.stdout.flush()
    sys.stderr.flush()


def describe_exception(error: BaseException, depth: int = 0) -> str:
    """Formats an exception, its stack frames (innermost first) and its causes.

    The frames quote no code, because a built plugin has no source files. `depth` is the exception's
    position in the chain of causes.
    """
    headline = f"{type(error).__name__}: {error}"
    if isinstance(error, ImportError) or type(error).__name__ == "ZoneInfoNotFoundError":
        headline += " (a built plugin has no files: load it at the top of app.py)"

    frames = list(traceback.walk_tb(error.__traceback__))
    if depth == 0:
        # The outermost frame is the SDK's own call into app.py.
        frames = frames[1:]

    lines = [headline]
    for frame, line_number in reversed(frames):
        file_name = os.path.basename(frame.f_code.co_filename)
        lines.append(f"  at {frame.f_code.co_name} ({file_name}:{line_number})")
    if error.__cause__ and depth < MAX_CAUSE_DEPTH:
        lines.append(f"caused by {describe_exception(error.__cause__, depth + 1)}")
    return "\n".join(lines)


def load_app_function(name: str) -> Callable[..., object]:
    """Imports app.py, and returns its function of this name."""
    function = getattr(importlib.import_module("app"), name, None)
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"app.py needs `def {name}`, without async")
    return cast(Callable[..., object], function)
