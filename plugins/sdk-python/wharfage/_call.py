"""The steps around a call into app.py, which the handler and the classifier share."""

import functools
import gc
import importlib
import importlib.util
import inspect
import logging
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import cast

from wit_world.imports import types

from . import _clients, _host, _late_imports, _logging, _seeding, _temporary_files
from ._imports import explain_import_error
from ._task import Task
from ._wit_context import WitContext

# `wharfage plugin build` shows the line that has this mark, in place of a long traceback.
EXPLANATION_MARK = "wharfage-explanation: "

if importlib.util.find_spec("wit_world.imports.http"):
    from ._wit import WitHost

    real_host: _host.Host = WitHost()
else:
    real_host = cast(_host.Host, WitContext())

_seeding.install()
_temporary_files.install()
for owner, attribute, value in _clients.patches():
    setattr(owner, attribute, value)
# httpx logs each request's whole URL at the info level, and a URL can hold a secret.
logging.getLogger("httpx").setLevel(logging.WARNING)


def begin_run(task: types.Task) -> Task:
    """Prepares the interpreter for a run, and returns the task in the form that app.py receives."""
    _host.current = real_host
    _temporary_files.begin_run()
    _clients.begin_run()
    _seeding.begin_run()
    _logging.install()
    # A frozen dataclass's constructor is several times slower than this.
    converted = object.__new__(Task)
    vars(converted).update(
        id=task.id,
        task_type=task.task_type,
        queue=task.queue,
        partner=task.partner,
        attempt=task.attempt,
        max_attempts=task.max_attempts,
        timeout=to_timedelta(task.timeout_ms),
        properties=dict(task.properties),
        headers=dict(task.headers),
        body=task.body,
    )
    return converted


@functools.cache
def to_timedelta(milliseconds: int) -> timedelta:
    return timedelta(milliseconds=milliseconds)


def flush_output() -> None:
    """Sends whatever `print` has buffered to the host's log."""
    sys.stdout.flush()
    sys.stderr.flush()


@functools.cache
def load_app() -> object:
    try:
        app = importlib.import_module("app")
    except Exception as error:
        if explanation := explain_import_error(error):
            print(EXPLANATION_MARK + explanation, file=sys.stderr)
        raise
    _late_imports.keep_sources()
    # The host cannot be called during the plugin's build, so this comes after the import.
    _logging.install()
    # Otherwise every fresh instance could begin with a collection that visits all of these objects.
    gc.collect()
    gc.freeze()
    return app


def load_app_function(name: str) -> Callable[..., object]:
    """Imports app.py, and returns its function of this name."""
    function = getattr(load_app(), name, None)
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"app.py needs `def {name}`, without async")
    return cast(Callable[..., object], function)
