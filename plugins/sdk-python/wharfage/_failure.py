"""Failing a task."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Literal, ParamSpec, TypeVar, cast

from componentize_py_types import Err
from wit_world.imports import types

Kind = Literal["denied", "not_found", "invalid", "conflict", "unavailable", "timed_out", "over_limit", "other"]
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

CATEGORIES: Mapping[Kind, str] = {
    "invalid": "validation",
    "not_found": "transient",
    "unavailable": "transient",
    "timed_out": "transient",
    "other": "infrastructure",
}


class Failure(Exception):
    """Raise it to fail the task.

    `category` is transient, validation, processing, infrastructure, partner_api, or one that the configuration
    defines. Without one, the host goes by the reason's words. Any other exception is `processing`.
    """

    def __init__(
        self,
        reason: str,
        category: str | None = None,
        *,
        code: str | None = None,
        retry_after: timedelta | float | None = None,
        details: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.category = category
        self.code = code
        self.retry_after = timedelta(seconds=retry_after) if isinstance(retry_after, int | float) else retry_after
        self.details = {name: str(value) for name, value in (details or {}).items()}


class HostError(Failure):
    """A call into the host failed. Unless it is caught, it fails the task in a category that fits its `kind`."""

    def __init__(self, kind: Kind, reason: str, code: str | None) -> None:
        super().__init__(reason, CATEGORIES.get(kind, "processing"), code=code or kind)
        self.kind = kind


def call(function: Callable[Arguments, Answer], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
    """Calls the host, and raises its error as a HostError."""
    try:
        return function(*args, **kwargs)
    except Err as raised:
        error: types.HostError = raised.value
    raise HostError(cast(Kind, error.kind.name.lower()), error.message, error.code)
