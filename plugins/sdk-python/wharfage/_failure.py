"""The exceptions that fail a task."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Literal

Kind = Literal["denied", "not_found", "invalid", "conflict", "unavailable", "timed_out", "over_limit", "other"]
"""The kind of a `HostError`. The enum `error-kind` in plugin.wit explains each kind."""

# A kind that is not listed here is `processing`.
CATEGORY_BY_KIND: Mapping[Kind, str] = {
    "invalid": "validation",
    "not_found": "transient",
    "unavailable": "transient",
    "timed_out": "transient",
    "other": "infrastructure",
}


class Failure(Exception):
    """The exception that a handler raises to fail its task.

    The category decides whether the host retries the task or makes it a dead letter. Any other
    exception fails the task as `processing`.

        raise Failure("the quantity is negative", "validation", code="negative_quantity")

    Args:
        reason: This tells an operator what went wrong.
        category: Use `transient`, `validation`, `processing`, `infrastructure`, `partner_api`, or a
            category that the configuration defines. If you leave it out, the host chooses a
            category by matching the reason against its patterns.
        code: Failures are grouped by this short, stable name.
        retry_after: If the task is retried, it waits at least this long. A number means seconds.
        details: These are facts for classifiers and operators, such as an HTTP status. Each value
            is converted to text.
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
    """The exception that the SDK raises when a call to the host fails.

    If the plugin does not catch it, the task fails in a category that depends on `kind`:

    - `invalid` is `validation`.
    - `not_found`, `unavailable` and `timed_out` are `transient`.
    - `other` is `infrastructure`.
    - `denied`, `conflict` and `over_limit` are `processing`.

    SQL errors differ, as `sql.execute` describes.
    """

    def __init__(self, kind: Kind, reason: str, code: str | None = None) -> None:
        super().__init__(reason, CATEGORY_BY_KIND.get(kind, "processing"), code=code or kind)
        self.kind = kind
