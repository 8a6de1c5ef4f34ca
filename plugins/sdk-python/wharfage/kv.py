"""A durable key-value store, which the plugin's `allow.kv` setting grants.

Keys are private to the plugin and to the task's partner. A call that fails raises a `HostError`.
"""

from datetime import timedelta

from ._host import host
from ._values import to_bytes, to_millis, to_text


def get(key: str) -> bytes | None:
    """Returns a key's value, or None if the key is not set."""
    return host().get_key(to_text(key))


def set(key: str, value: bytes | str, ttl: timedelta | None = None) -> None:
    """Sets a key, which expires after `ttl`. By default it never expires.

    This run sees the new value at once, but it is stored only if the task succeeds.
    """
    host().set_key(to_text(key), to_bytes(value), to_millis(ttl))


def delete(key: str) -> None:
    """Deletes a key. The deletion is stored only if the task succeeds."""
    host().delete_key(to_text(key))


def swap(key: str, expected: bytes | str | None, value: bytes | str, ttl: timedelta | None = None) -> bool:
    """Sets a key only if it now holds `expected`, and returns whether the key was set.

    Pass None as `expected` if the key must be unset.

    Unlike `set`, this stores the value at once, and the value stays even if the task then fails.
    Use it to record something that has already happened elsewhere, such as the rotation of a token.
    """
    expected_bytes = None if expected is None else to_bytes(expected)
    return host().swap_key(to_text(key), expected_bytes, to_bytes(value), to_millis(ttl))
