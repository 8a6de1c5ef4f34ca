"""Converts a plugin's values to the types that plugin.wit requires.

The bindings would crash the plugin if they were given a value of any other type.
"""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID


def to_text(value: object) -> str:
    """Converts a value to valid Unicode text.

    A string that was parsed from JSON can hold half of a surrogate pair, but a WIT string cannot.
    The round trip through UTF-16 replaces each such half with U+FFFD.
    """
    return str(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_optional_text(value: object) -> str | None:
    return None if value is None else to_text(value)


def to_bytes(value: object) -> bytes:
    """Converts a string or a bytes-like value to bytes. A string is encoded as UTF-8."""
    if isinstance(value, str):
        return to_text(value).encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise TypeError(f"expected bytes or str, not {type(value).__name__}")


def to_fields(mapping: Mapping[str, object] | None) -> list[tuple[str, str]]:
    """Converts a mapping to pairs of text, and leaves out the entries whose value is None."""
    return [(to_text(name), to_text(value)) for name, value in (mapping or {}).items() if value is not None]


def to_millis(duration: timedelta | float | None) -> int | None:
    """Converts a duration to whole milliseconds, which are at least 0. A number means seconds."""
    if duration is None:
        return None
    if not isinstance(duration, timedelta):
        duration = timedelta(seconds=duration)
    return max(0, duration // timedelta(milliseconds=1))


def to_json(value: object) -> bytes:
    """Writes a value as JSON, even if it holds some of the common types that `json` refuses."""
    return json.dumps(value, allow_nan=False, default=to_json_type).encode()


def to_json_type(value: object) -> object:
    """Converts a value to one that JSON has a type for. A `Decimal` becomes text, which is exact."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON; convert it to a dict, a list or text")
