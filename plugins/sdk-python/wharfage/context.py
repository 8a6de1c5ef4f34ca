"""Writes to the host's log, reads the plugin's settings and the time, and updates a task's tracker.

These functions need no grant. `print` and `logging` also write to the host's log.
"""

from datetime import UTC, datetime

from ._failure import Failure
from ._host import host
from ._values import to_text


def debug(message: object) -> None:
    """Writes a line to the host's log at the debug level."""
    host().log("debug", to_text(message))


def info(message: object) -> None:
    """Writes a line to the host's log at the info level."""
    host().log("info", to_text(message))


def warn(message: object) -> None:
    """Writes a line to the host's log at the warn level."""
    host().log("warn", to_text(message))


def error(message: object) -> None:
    """Writes a line to the host's log at the error level. This does not fail the task."""
    host().log("error", to_text(message))


def setting(name: str) -> str | None:
    """Returns a value from the plugin's `settings` or `secrets`, or None if it is not set.

    A value that is not a string in the configuration is returned as JSON text.
    """
    return host().setting(to_text(name))


def required(name: str) -> str:
    """Returns a setting that the plugin cannot work without.

    Raises a `processing` failure if the setting is missing or empty.
    """
    if value := setting(name):
        return value
    raise Failure(f"the setting {name} is not set", "processing", code="bad_setting")


def now() -> datetime:
    """Returns the host's current time, in UTC."""
    return datetime.fromtimestamp(host().now_ms() / 1000, UTC)


def stage(name: str) -> None:
    """Records the step that the task has reached, such as "downloaded", in its tracker.

    A task has a tracker if its route sets `track`.
    """
    host().set_stage(to_text(name))


def annotate(name: str, value: object) -> None:
    """Records a named value, such as the id of a job, in the task's tracker.

    A task has a tracker if its route sets `track`. The value is stored as text.
    """
    host().annotate(to_text(name), to_text(value))
