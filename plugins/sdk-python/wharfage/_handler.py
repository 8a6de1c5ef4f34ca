"""Adapts the `handle` function of app.py to the `handler` export of plugin.wit."""

from componentize_py_types import Err
from wit_world.imports import types

from . import _call
from ._exceptions import to_failure
from ._failure import Failure
from ._task import Deferred, Skipped
from ._values import to_fields, to_millis, to_optional_text, to_text

app_handle = _call.load_app_function("handle")


class Handler:
    """The export that the host calls. componentize-py finds it by this name."""

    def handle(self, task: types.Task) -> types.Outcome:
        try:
            return to_host_outcome(app_handle(_call.begin_run(task)))
        except Exception as error:  # noqa: BLE001
            failure = to_failure(error)
        finally:
            _call.flush_output()
        raise Err(to_host_failure(failure))


def to_host_outcome(returned: object) -> types.Outcome:
    match returned:
        case None:
            return types.Outcome_Done()
        case Skipped(reason):
            return types.Outcome_Skipped(to_text(reason))
        case Deferred(wait):
            return types.Outcome_Deferred(to_millis(wait) or 0)
        case Exception():
            # An exception that was returned by mistake is treated as if it had been raised.
            raise returned
    raise TypeError(f"handle returned {type(returned).__name__}, not None, Skipped or Deferred")


def to_host_failure(failure: Failure) -> types.Failure:
    return types.Failure(
        reason=to_text(failure.reason),
        category=to_optional_text(failure.category),
        code=to_optional_text(failure.code),
        retry_after_ms=to_millis(failure.retry_after),
        details=to_fields(failure.details),
    )
