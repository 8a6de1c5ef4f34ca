"""Exports app.py's `handle`."""

from componentize_py_types import Err
from wit_world.imports import types

from . import _call
from ._failure import Failure
from ._task import Deferred, Skipped
from ._values import fields, millis, optional, text

handle = _call.from_app("handle")


class Handler:
    def handle(self, task: types.Task) -> types.Outcome:
        try:
            return outcome_of(handle(_call.begin(task)))
        except Failure as raised:
            failure = raised
        except Exception as error:  # noqa: BLE001
            failure = Failure(_call.describe(error), "processing", code=type(error).__name__)
        finally:
            _call.end()
        category, code, wait = optional(failure.category), optional(failure.code), millis(failure.retry_after)
        raise Err(types.Failure(text(failure.reason), category, code, wait, fields(failure.details)))


def outcome_of(answer: object) -> types.Outcome:
    match answer:
        case None:
            return types.Outcome_Done()
        case Skipped(reason):
            return types.Outcome_Skipped(text(reason))
        case Deferred(wait):
            return types.Outcome_Deferred(millis(wait) or 0)
        case Exception():
            raise answer
    raise TypeError(f"handle returned {type(answer).__name__}, not None, Skipped or Deferred")
