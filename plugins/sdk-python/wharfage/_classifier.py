"""Adapts the `classify` function of app.py to the `classifier` export of plugin.wit."""

from datetime import timedelta

from wit_world.exports import classifier
from wit_world.imports import types

from . import _call, context
from ._exceptions import describe_exception
from ._failure import Failure
from ._task import Verdict
from ._values import to_millis, to_optional_text, to_text

app_classify = _call.load_app_function("classify")


class Classifier:
    """The export that the host calls. componentize-py finds it by this name."""

    def classify(self, task: types.Task, failure: types.Failure) -> classifier.Verdict | None:
        app_failure = from_host_failure(failure)
        try:
            return to_host_verdict(app_classify(_call.begin_run(task), app_failure))
        except Exception as error:
            context.error(describe_exception(error))
            raise
        finally:
            _call.flush_output()


def from_host_failure(failure: types.Failure) -> Failure:
    retry_after = None if failure.retry_after_ms is None else timedelta(milliseconds=failure.retry_after_ms)
    return Failure(
        failure.reason,
        failure.category,
        code=failure.code,
        retry_after=retry_after,
        details=dict(failure.details),
    )


def to_host_verdict(returned: object) -> classifier.Verdict | None:
    if returned is None:
        return None
    if not isinstance(returned, Verdict):
        raise TypeError(f"classify returned {type(returned).__name__}, not None or Verdict")
    severity = None if returned.severity is None else classifier.Severity[returned.severity.upper()]
    action = None if returned.action is None else classifier.Action[returned.action.upper().replace("-", "_")]
    return classifier.Verdict(
        category=to_text(returned.category),
        code=to_optional_text(returned.code),
        severity=severity,
        action=action,
        retry_after_ms=to_millis(returned.retry_after),
    )
