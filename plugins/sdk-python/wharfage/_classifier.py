"""Exports app.py's `classify`."""

from datetime import timedelta

from wit_world.exports import classifier
from wit_world.imports import types

from . import _call, context
from ._failure import Failure
from ._task import Verdict
from ._values import millis, optional, text

classify = _call.from_app("classify")


class Classifier:
    def classify(self, task: types.Task, failure: types.Failure) -> classifier.Verdict | None:
        wait = None if failure.retry_after_ms is None else timedelta(milliseconds=failure.retry_after_ms)
        details = dict(failure.details)
        given = Failure(failure.reason, failure.category, code=failure.code, retry_after=wait, details=details)
        try:
            return verdict_of(classify(_call.begin(task), given))
        except Exception as error:
            context.error(_call.describe(error))
            raise
        finally:
            _call.end()


def verdict_of(answer: object) -> classifier.Verdict | None:
    if answer is None:
        return None
    if not isinstance(answer, Verdict):
        raise TypeError(f"classify returned {type(answer).__name__}, not None or Verdict")
    severity = None if answer.severity is None else classifier.Severity[answer.severity.upper()]
    action = None if answer.action is None else classifier.Action[answer.action.upper().replace("-", "_")]
    return classifier.Verdict(
        text(answer.category), optional(answer.code), severity, action, millis(answer.retry_after)
    )
