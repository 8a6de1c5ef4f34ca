"""The log, settings and the time. These need no grant. `print` also goes to the log."""

from datetime import UTC, datetime

from wit_world.imports import context

from ._failure import Failure


def debug(message: object) -> None:
    context.log(context.Level.DEBUG, str(message))


def info(message: object) -> None:
    context.log(context.Level.INFO, str(message))


def warn(message: object) -> None:
    context.log(context.Level.WARN, str(message))


def error(message: object) -> None:
    context.log(context.Level.ERROR, str(message))


def setting(name: str) -> str | None:
    """A value from the plugin's `settings` or `secrets`. What is not a string comes as JSON."""
    return context.setting(name)


def required(name: str) -> str:
    """A setting that must be there, and not empty."""
    if value := setting(name):
        return value
    raise Failure(f"the setting {name} is not set", "processing", code="bad_setting")


def now() -> datetime:
    return datetime.fromtimestamp(context.now_ms() / 1000, UTC)


def stage(name: str) -> None:
    """Names the step that a tracked task has reached."""
    context.stage(name)


def annotate(name: str, value: object) -> None:
    """Keeps a fact on a tracked task's row."""
    context.annotate(name, str(value))
