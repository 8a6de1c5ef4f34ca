"""The calls that the SDK makes to its host, and the host that answers them now.

In the sandbox that is `_wit.WitHost`. In a unit test it is a `testing.FakeHost`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, Protocol

Fields = list[tuple[str, str]]
Level = Literal["debug", "info", "warn", "error"]


@dataclass(frozen=True)
class Request:
    """An HTTP request."""

    method: str
    url: str
    headers: dict[str, str]
    """The request's headers. Their names are in lower case."""
    body: bytes
    timeout_ms: int | None = None


@dataclass(frozen=True)
class Message:
    """A message or a reply."""

    exchange: str
    routing_key: str
    properties: dict[str, str]
    headers: dict[str, str]
    body: bytes
    delay: timedelta | None = None

    def json(self) -> Any:
        """Returns the body, parsed as JSON."""
        return json.loads(self.body)


@dataclass(frozen=True)
class Email:
    """An email. Each attachment is a file name, a content type and the file's contents."""

    to: list[str]
    reply_to: str | None
    subject: str
    text: str
    html: str | None
    attachments: list[tuple[str, str, bytes]]


class Host(Protocol):
    """The functions of plugin.wit, with Python's own types. One that fails raises a `HostError`."""

    def log(self, level: Level, message: str) -> None: ...
    def setting(self, name: str) -> str | None: ...
    def now_ms(self) -> int: ...
    def set_stage(self, name: str) -> None: ...
    def annotate(self, name: str, value: str) -> None: ...
    def send(self, request: Request) -> tuple[int, Fields, bytes]: ...
    def file_size(self, mount: str, path: str) -> int: ...
    def read_file(self, mount: str, path: str, offset: int, max_bytes: int) -> bytes: ...
    def get_key(self, key: str) -> bytes | None: ...
    def set_key(self, key: str, value: bytes, ttl_ms: int | None) -> None: ...
    def delete_key(self, key: str) -> None: ...
    def swap_key(self, key: str, expected: bytes | None, value: bytes, ttl_ms: int | None) -> bool: ...
    def execute(self, database: str, statement: str, params: Sequence[Any]) -> int: ...
    def query(self, database: str, statement: str, params: Sequence[Any]) -> list[dict[str, Any]]: ...
    def publish(self, message: Message) -> None: ...
    def reply(self, message: Message) -> None: ...
    def send_mail(self, email: Email) -> None: ...


current: Host | None = None


def host() -> Host:
    """Returns the host of the run that is under way."""
    if current is None:
        raise RuntimeError(
            "there is no host outside a run: call it inside `handle`, and in a unit test use wharfage.testing.FakeHost"
        )
    return current
