"""Durable keys, with `allow.kv`. They are private to the plugin and the task's partner."""

from datetime import timedelta

from wit_world.imports import kv

from ._failure import call
from ._values import data, millis, text


def get(key: str) -> bytes | None:
    return call(kv.get, text(key))


def set(key: str, value: bytes | str, ttl: timedelta | None = None) -> None:
    """Sets a key, for `ttl` or for ever, if the task succeeds. This run sees the value at once."""
    call(kv.set, text(key), data(value), millis(ttl))


def delete(key: str) -> None:
    """Deletes a key, if the task succeeds."""
    call(kv.delete, text(key))


def swap(key: str, expected: bytes | str | None, value: bytes | str, ttl: timedelta | None = None) -> bool:
    """Writes at once if the key holds `expected`, and says whether it did. The write outlives a failure."""
    return call(kv.swap, text(key), None if expected is None else data(expected), data(value), millis(ttl))
