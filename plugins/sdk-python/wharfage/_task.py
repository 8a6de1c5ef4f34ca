"""The task that a plugin receives, and the values that a plugin can return."""

import json
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, TypeVar

from ._failure import Failure

Field = TypeVar("Field", str, int, float, bool, list[Any], dict[str, Any])

# A failure's reason uses these words for the type that a field should have had.
TYPE_DESCRIPTIONS: dict[type, str] = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


@dataclass(frozen=True)
class Task:
    """A message from a queue, together with the facts about this run of it."""

    id: str
    """The task's id. It is the same on every attempt, so you can use it as an idempotency key."""
    task_type: str
    """The task type, which the host read from the message to choose a route."""
    queue: str
    """The queue that the message came from."""
    partner: str | None
    """The partner that the message belongs to, if it names one."""
    attempt: int
    """The number of this attempt. The first attempt is 1."""
    max_attempts: int
    """The number of attempts that the task may have, including the first."""
    timeout: timedelta
    """The time that this run may take."""
    properties: dict[str, str]
    """The message's AMQP properties, such as `correlation-id` and `reply-to`, and its original
    `exchange` and `routing-key`."""
    headers: dict[str, str]
    """The message's headers as text. An array or a table is given as JSON."""
    body: bytes
    """The message's body, which the host has already decompressed."""

    def json(self) -> Any:
        """Returns the body, parsed as JSON. Raises a `validation` failure if it is not JSON."""
        return self._parsed_body

    def field(self, path: str, kind: type[Field]) -> Field:
        """Returns one field of the JSON body, after checking that it has the type `kind`.

        Separate the names of nested fields with dots, as in `task.field("customer.email", str)`.
        Raises a `validation` failure if the field is missing, null or of another type. A whole
        number is accepted as a `float`.
        """
        value = self.json()
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is None:
            raise invalid_message(f"missing field `{path}`")
        if kind is float and type(value) is int:
            value = float(value)
        # Python counts a bool as an int, but JSON's true and false are not numbers.
        if not isinstance(value, kind) or (kind is int and type(value) is bool):
            expected = TYPE_DESCRIPTIONS.get(kind, f"a {kind.__name__}")
            raise invalid_message(f"field `{path}` is not {expected}")
        return value

    @cached_property
    def _parsed_body(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError as error:
            raise invalid_message(str(error)) from None


@dataclass(frozen=True)
class Skipped:
    """The outcome that a handler returns when there was nothing to do. It counts as a success."""

    reason: str


@dataclass(frozen=True)
class Deferred:
    """The outcome that a handler returns to have the task run again after `wait`.

    The run does not count as an attempt, and its pending SQL, key changes, messages and mail are
    discarded.
    """

    wait: timedelta


@dataclass(frozen=True)
class Verdict:
    """A classifier's decision about a failure.

    The category's configuration supplies the fields that are left out.
    """

    category: str
    """A built-in category, or one that the configuration defines."""
    code: str | None = None
    """A short, stable name by which failures are grouped."""
    severity: Literal["low", "medium", "high", "critical"] | None = None
    action: Literal["retry", "dead-letter", "archive"] | None = None
    """What the host does with the message."""
    retry_after: timedelta | None = None
    """If the task is retried, it waits at least this long."""


def invalid_message(problem: str) -> Failure:
    return Failure(f"invalid message: {problem}", "validation", code="invalid_message")
