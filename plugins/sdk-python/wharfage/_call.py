"""What the handler's and the classifier's exports share."""

import importlib
import inspect
import os
import random
import sys
import traceback
from collections.abc import Callable
from datetime import timedelta
from typing import cast

from wit_world.imports import types

from ._task import Task


def begin(task: types.Task) -> Task:
    # Every instance starts from the same snapshot, the generator's state included.
    random.seed(os.urandom(16))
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


def describe(error: Exception) -> str:
    """The exception and where it came from, innermost first. The source is not there to quote."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__))[1:])
    places = (f"{frame.f_code.co_name} ({os.path.basename(frame.f_code.co_filename)}:{line})" for frame, line in frames)
    return "\n  at ".join([f"{type(error).__name__}: {error}", *places])


def from_app(name: str) -> Callable[..., object]:
    function = getattr(importlib.import_module("app"), name, None)
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"app.py needs `def {name}`, without async")
    return cast(Callable[..., object], function)
