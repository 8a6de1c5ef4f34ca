"""What the handler's and the classifier's exports share."""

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


class ToTheHost(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        levels = [(logging.ERROR, context.error), (logging.WARNING, context.warn), (logging.INFO, context.info)]
        next((log for level, log in levels if record.levelno >= level), context.debug)(self.format(record))


def begin(task: types.Task) -> Task:
    # Every instance starts from the same snapshot, the generator's state included.
    random.seed(os.urandom(16))
    # Not before now, since the host cannot be called while the plugin is being built.
    logging.basicConfig(
        handlers=[ToTheHost()], format="%(message)s", level=min(logging.root.level, logging.INFO), force=True
    )
    return Task(
        task.id,
        task.task_type,
        task.queue,
        task.partner,
        task.attempt,
        task.max_attempts,
        timedelta(milliseconds=task.timeout_ms),
        dict(task.properties),
        dict(task.headers),
        task.body,
    )


def end() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def describe(error: BaseException, depth: int = 0) -> str:
    """The exception, where it came from, innermost first, and its causes. The source is not there to quote."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__))[0 if depth else 1 :])
    places = (f"{frame.f_code.co_name} ({os.path.basename(frame.f_code.co_filename)}:{line})" for frame, line in frames)
    is_late = isinstance(error, ImportError) or type(error).__name__ == "ZoneInfoNotFoundError"
    hint = " (a built plugin has no files: load it at the top of app.py)" if is_late else ""
    cause = f"\ncaused by {describe(error.__cause__, depth + 1)}" if error.__cause__ and depth < 5 else ""
    return "\n  at ".join([f"{type(error).__name__}: {error}{hint}", *places]) + cause


def from_app(name: str) -> Callable[..., object]:
    function = getattr(importlib.import_module("app"), name, None)
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"app.py needs `def {name}`, without async")
    return cast(Callable[..., object], function)
