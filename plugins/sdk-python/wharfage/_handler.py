"""Exports app.py's `handle`."""

from componentize_py_types import Err
from wit_world.imports import types

from . import _call
from ._failure import Failure, millis
from ._task import Deferred, Skipped

handle = _call.from_app("handle")


class Handler:
    def handle(self, task: types.Task) -> types.Outcome:
        try:
            return outcome_of(handle(_call.begin(task)))
        except Failure as failure:
            details = list(failure.details.items())
            failed = types.Failure(failure.reason, failure.category, failure.code, millis(failure.retry_after), details)
        except Exception as error:  # noqa: BLE001
            failed = types.Failure(_call.describe(error), "processing", type(error).__name__, None, [])
        finally:
            _call.end()
        failed.reason = str(failed.reason).encode(errors="replace").decode()
        raise Err(failed)


def outcome_of(answer: object) -> types.Outcome:
    match answer:
        case None:
            return types.Outcome_Done()
        case Skipped(reason):
            return types.Outcome_Skipped(reason)
        case Deferred(wait):
            return types.Outcome_Deferred(millis(wait) or 0)
        case Exception():
            raise answer
    raise TypeError(f"handle returned {type(answer).__name__}, not None, Skipped or Deferred")
