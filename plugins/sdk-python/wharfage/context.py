"""The log, settings and the time. These need no grant. `print` and `logging` also go to the log."""

from datetime import UTC, datetime

from wit_world.imports import context

from ._failure import Failure
from ._values import text


def debug(message: object) -> None:
    context.log(context.Level.DEBUG, text(message))


def info(message: object) -> None:
    context.log(context.Level.INFO, text(message))


def warn(message: object) -> None:
    context.log(context.Level.WARN, text(message))


def error(message: object) -> None:
    context.log(context.Level.ERROR, text(message))


def setting(name: str) -> str | None:
    """A value from the plugin's `settings` or `secrets`. What is not a string comes as JSON."""
    return context.setting(text(name))


def required(name: str) -> str:
    """A setting that must be there, and not empty."""
    if value := setting(name):
        return value
    raise Failure(f"the setting {name} is not set", "processing", code="bad_setting")


def now() -> datetime:
    return datetime.fromtimestamp(context.now_ms() / 1000, UTC)


def stage(name: str) -> None:
    """Names the step that a tracked task has reached."""
    context.stage(text(name))


def annotate(name: str, value: object) -> None:
    """Keeps a fact on a tracked task's row."""
    context.annotate(text(name), text(value))
