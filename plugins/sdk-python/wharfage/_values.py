"""Making values fit the contract. The bindings would crash the plugin on one that does not."""

from collections.abc import Mapping
from datetime import timedelta


def text(value: object) -> str:
    """JSON can hold half of a surrogate pair, and the contract cannot."""
    return str(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def optional(value: object) -> str | None:
    return None if value is None else text(value)


def data(value: object) -> bytes:
    if isinstance(value, str):
        return text(value).encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise TypeError(f"expected bytes or str, not {type(value).__name__}")


def fields(table: Mapping[str, object] | None) -> list[tuple[str, str]]:
    return [(text(name), text(value)) for name, value in (table or {}).items() if value is not None]


def millis(time: timedelta | float | None) -> int | None:
    """A number is seconds."""
    if time is None:
        return None
    return max(0, (time if isinstance(time, timedelta) else timedelta(seconds=time)) // timedelta(milliseconds=1))
