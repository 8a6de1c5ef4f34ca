"""What a plugin is given, and what it can answer."""

import json
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, TypeVar

from ._failure import Failure

Field = TypeVar("Field", str, int, float, bool, list[Any], dict[str, Any])
KINDS: dict[type, str] = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


@dataclass(frozen=True)
class Task:
    """One run of one message."""

    id: str
    """An idempotency key, the same on every attempt."""
    task_type: str
    queue: str
    partner: str | None
    attempt: int
    """1 on the first run."""
    max_attempts: int
    timeout: timedelta
    properties: dict[str, str]
    """Such as correlation-id, reply-to and routing-key."""
    headers: dict[str, str]
    body: bytes

    def json(self) -> Any:
        """The body, parsed. One that is not JSON is a `validation` failure."""
        return self._parsed

    def field(self, path: str, kind: type[Field]) -> Field:
        """A field of the body, such as "customer.email". One that is missing or of another type is `validation`."""
        value = self.json()
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is None:
            raise invalid(f"missing field `{path}`")
        if kind is float and type(value) is int:
            value = float(value)
        if not isinstance(value, kind) or (kind is int and type(value) is bool):
            raise invalid(f"field `{path}` is not {KINDS.get(kind, f'a {kind.__name__}')}")
        return value

    @cached_property
    def _parsed(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError as error:
            raise invalid(str(error)) from None


@dataclass(frozen=True)
class Skipped:
    """Return it if there was nothing to do. It counts as success."""

    reason: str


@dataclass(frozen=True)
class Deferred:
    """Return it to run again later, with no attempt spent and no effect kept."""

    wait: timedelta


@dataclass(frozen=True)
class Verdict:
    """A classifier's answer. What is left out comes from the category's configuration."""

    category: str
    code: str | None = None
    severity: Literal["low", "medium", "high", "critical"] | None = None
    action: Literal["retry", "dead-letter", "archive"] | None = None
    retry_after: timedelta | None = None


def invalid(why: str) -> Failure:
    return Failure(f"invalid message: {why}", "validation", code="invalid_message")
