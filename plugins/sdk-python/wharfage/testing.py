"""A fake host, with which pytest or unittest can run a handler. It needs no WebAssembly build.

    host = FakeHost(settings={"warehouse": "north"})
    host.respond("GET", "https://api.example.com/stock/A1", json={"left": 7})

    host.run(app.handle, task({"id": "A1"}))

    assert host.published[0].json() == {"order": "A1", "left": 7}

The fake host also answers `urllib`, `requests` and `httpx`, so no request leaves. It checks no grant
and no limit, and runs no SQL. `wharfage plugin test` does those.
"""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from unittest import mock
from urllib.parse import unquote, urlsplit

from . import _clients, _host
from ._exceptions import to_failure
from ._failure import HostError
from ._host import Email, Fields, Level, Message, Request
from ._logging import HostLogHandler
from ._task import Deferred, Skipped, Task
from ._values import to_bytes, to_json

Rows = list[dict[str, Any]]


def task(body: object, **fields: Any) -> Task:
    """Returns the first attempt at a task. Its body is `body` as JSON, unless that is bytes.

    The keywords set any other field of `Task`, as in `task(order, partner="ACME", attempt=2)`.
    """
    default = Task(
        id="task-1",
        task_type=str(body.get("type", "")) if isinstance(body, dict) else "",
        queue="tasks",
        partner=None,
        attempt=1,
        max_attempts=5,
        timeout=timedelta(seconds=30),
        properties={},
        headers={},
        body=body if isinstance(body, bytes) else to_json(body),
    )
    return dataclasses.replace(default, **fields)


class NoAnswer(BaseException):
    """A call had no answer. This is no `Exception`, so that a handler cannot hide it from its test."""


@dataclass(frozen=True)
class Statement:
    """A SQL statement that a handler ran."""

    database: str
    sql: str
    params: tuple[Any, ...]


@dataclass
class FakeHost:
    """The world that a handler meets in a unit test.

    Give it the first four fields, run the handler, and then look at the others. As on the real host,
    a run that fails or is deferred leaves no effects.
    """

    settings: dict[str, str] = field(default_factory=dict)
    now: datetime | None = None
    """The time that `context.now` gives. With None, it is the real time."""
    files: dict[str, bytes | str] = field(default_factory=dict)
    """The contents of each file, by its mount and its path, as in `texts/receipt.txt`."""
    keys: dict[str, bytes] = field(default_factory=dict)

    requests: list[Request] = field(default_factory=list, init=False)
    statements: list[Statement] = field(default_factory=list, init=False)
    published: list[Message] = field(default_factory=list, init=False)
    replies: list[Message] = field(default_factory=list, init=False)
    mail: list[Email] = field(default_factory=list, init=False)
    logs: list[str] = field(default_factory=list, init=False)
    stage: str | None = field(default=None, init=False)
    annotations: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._responses: list[tuple[str, str, tuple[int, Fields, bytes] | HostError]] = []
        self._sql_answers: list[tuple[str, Rows | HostError]] = []
        self._committed_keys: dict[str, bytes] = {}
        self._reply_to: str | None = None

    def respond(
        self,
        method: str,
        url: str,
        status: int = 200,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | str = b"",
        json: object = None,
        error: HostError | None = None,
    ) -> None:
        """Answers one request. A `url` that ends in `*` fits any URL that starts with the rest.

        With `error`, such as `HostError("unavailable", "down")`, the request gets no response.
        """
        fields = {name.lower(): value for name, value in (headers or {}).items()}
        if json is not None:
            body = to_json(json)
            fields.setdefault("content-type", "application/json")
        self._responses.append((method.upper(), url, error or (status, list(fields.items()), to_bytes(body))))

    def answer_sql(self, sql: str, answer: Rows | HostError) -> None:
        """Gives rows or an error to one statement that contains `sql`.

        For `execute`, the number of rows is the number changed. With no answer, `execute` changes one
        row, and `query` fails the test.
        """
        self._sql_answers.append((sql, answer))

    def run(self, handle: Callable[[Task], object], task: Task) -> Skipped | Deferred | None:
        """Runs a handler, and returns its outcome. If it fails, this raises the `Failure` that the
        real host would get."""
        self._committed_keys = dict(self.keys)
        self._reply_to = task.properties.get("reply-to")
        effects: list[list[Any]] = [self.statements, self.published, self.replies, self.mail]
        lengths = [len(effect) for effect in effects]
        has_succeeded = False
        try:
            with self.active():
                returned = handle(task)
            if isinstance(returned, Exception):
                raise returned
            if not isinstance(returned, Skipped | Deferred | None):
                raise TypeError(f"handle returned {type(returned).__name__}, not None, Skipped or Deferred")
            has_succeeded = not isinstance(returned, Deferred)
            return returned
        except Exception as error:
            with self.active():
                failure = to_failure(error)
            if failure is error:
                raise
            raise failure from error
        finally:
            if not has_succeeded:
                self.keys = self._committed_keys
                for effect, length in zip(effects, lengths, strict=True):
                    del effect[length:]

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Answers the calls of any code in a `with` block, such as a classifier."""
        with contextlib.ExitStack() as stack:
            for owner, attribute, value in [(_host, "current", self), *_clients.patches()]:
                stack.enter_context(mock.patch.object(owner, attribute, value, create=True))
            stack.enter_context(mock.patch.dict(os.environ, no_proxy="*"))
            _clients.begin_run()
            handler = HostLogHandler()
            logging.root.addHandler(handler)
            stack.callback(logging.root.removeHandler, handler)
            stack.callback(logging.root.setLevel, logging.root.level)
            logging.root.setLevel(min(logging.root.level, logging.INFO))
            yield

    # The SDK calls the methods below, which implement `_host.Host`.

    def log(self, level: Level, message: str) -> None:
        self.logs.append(message)

    def setting(self, name: str) -> str | None:
        return self.settings.get(name)

    def now_ms(self) -> int:
        return round((self.now or datetime.now(UTC)).timestamp() * 1000)

    def set_stage(self, name: str) -> None:
        self.stage = name

    def annotate(self, name: str, value: str) -> None:
        self.annotations[name] = value

    def send(self, request: Request) -> tuple[int, Fields, bytes]:
        self.requests.append(request)
        for index, (method, url, answer) in enumerate(self._responses):
            is_same_url = (
                request.url.startswith(url[:-1]) if url.endswith("*") else _normalise(request.url) == _normalise(url)
            )
            if is_same_url and method == request.method.upper():
                del self._responses[index]
                if isinstance(answer, HostError):
                    raise answer
                return answer
        raise NoAnswer(f"the fake host has no response for {request.method} {request.url}")

    def file_size(self, mount: str, path: str) -> int:
        return len(self._file(mount, path))

    def read_file(self, mount: str, path: str, offset: int, max_bytes: int) -> bytes:
        return self._file(mount, path)[offset : offset + max_bytes]

    def _file(self, mount: str, path: str) -> bytes:
        if f"{mount}/{path}" not in self.files:
            raise HostError("not_found", f"there is no file {mount}/{path}")
        return to_bytes(self.files[f"{mount}/{path}"])

    def get_key(self, key: str) -> bytes | None:
        return to_bytes(self.keys[key]) if key in self.keys else None

    def set_key(self, key: str, value: bytes, ttl_ms: int | None) -> None:
        self.keys[key] = value

    def delete_key(self, key: str) -> None:
        self.keys.pop(key, None)

    def swap_key(self, key: str, expected: bytes | None, value: bytes, ttl_ms: int | None) -> bool:
        if self.get_key(key) != expected:
            return False
        self.keys[key] = value
        self._committed_keys[key] = value
        return True

    def execute(self, database: str, statement: str, params: Sequence[Any]) -> int:
        rows = self._run_sql(database, statement, params)
        return 1 if rows is None else len(rows)

    def query(self, database: str, statement: str, params: Sequence[Any]) -> Rows:
        rows = self._run_sql(database, statement, params)
        if rows is None:
            raise NoAnswer(f"the fake host has no rows for: {statement}")
        return rows

    def _run_sql(self, database: str, statement: str, params: Sequence[Any]) -> Rows | None:
        self.statements.append(Statement(database, statement, tuple(params)))
        for index, (part, answer) in enumerate(self._sql_answers):
            if part in statement:
                del self._sql_answers[index]
                if isinstance(answer, HostError):
                    raise answer
                return answer
        return None

    def publish(self, message: Message) -> None:
        self.published.append(message)

    def reply(self, message: Message) -> None:
        if self._reply_to is None:
            raise HostError("invalid", "the message has no reply-to property")
        self.replies.append(dataclasses.replace(message, routing_key=self._reply_to))

    def send_mail(self, email: Email) -> None:
        self.mail.append(email)


def _normalise(url: str) -> str:
    """Undoes what clients do to a URL: they escape it, and give it a path if it has none."""
    parts = urlsplit(unquote(url))
    return parts._replace(path=parts.path or "/").geturl()
