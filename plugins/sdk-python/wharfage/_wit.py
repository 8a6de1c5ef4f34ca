"""The real host, which is called through the bindings that componentize-py makes from plugin.wit."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from componentize_py_types import Err
from wit_world.imports import files, http, kv, outbox, sql, types

from ._failure import HostError, Kind
from ._host import Email, Fields, Message, Request
from ._values import to_millis
from ._wit_context import WitContext
from ._wit_sql import from_sql_value, to_sql_value

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def call(function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    """Calls a function of the host, and raises a `HostError` if the host returns an error."""
    try:
        return function(*args, **kwargs)
    except Err as raised:
        error: types.HostError = raised.value
    raise HostError(cast(Kind, error.kind.name.lower()), error.message, error.code)


class WitHost(WitContext):
    """Implements `_host.Host` in the sandbox."""

    def send(self, request: Request) -> tuple[int, Fields, bytes]:
        headers = list(request.headers.items())
        response = call(http.send, http.Request(request.method, request.url, headers, request.body, request.timeout_ms))
        return response.status, response.headers, response.body

    def file_size(self, mount: str, path: str) -> int:
        return call(files.size, mount, path)

    def read_file(self, mount: str, path: str, offset: int, max_bytes: int) -> bytes:
        return call(files.read, mount, path, offset, max_bytes)

    def get_key(self, key: str) -> bytes | None:
        return call(kv.get, key)

    def set_key(self, key: str, value: bytes, ttl_ms: int | None) -> None:
        call(kv.set, key, value, ttl_ms)

    def delete_key(self, key: str) -> None:
        call(kv.delete, key)

    def swap_key(self, key: str, expected: bytes | None, value: bytes, ttl_ms: int | None) -> bool:
        return call(kv.swap, key, expected, value, ttl_ms)

    def execute(self, database: str, statement: str, params: Sequence[Any]) -> int:
        return call(sql.execute, database, statement, [to_sql_value(param) for param in params])

    def query(self, database: str, statement: str, params: Sequence[Any]) -> list[dict[str, Any]]:
        result = call(sql.query, database, statement, [to_sql_value(param) for param in params])
        names = [name.lower() for name in result.columns]
        return [dict(zip(names, map(from_sql_value, row), strict=True)) for row in result.rows]

    def publish(self, message: Message) -> None:
        properties = list(message.properties.items())
        headers = list(message.headers.items())
        record = outbox.Message(message.exchange, message.routing_key, properties, headers, message.body)
        delay_ms = to_millis(message.delay)
        if delay_ms is None:
            call(outbox.publish, record)
        else:
            call(outbox.publish_delayed, record, delay_ms)

    def reply(self, message: Message) -> None:
        call(outbox.reply, list(message.properties.items()), list(message.headers.items()), message.body)

    def send_mail(self, email: Email) -> None:
        attachments = [outbox.Attachment(*attachment) for attachment in email.attachments]
        call(outbox.mail, outbox.Email(email.to, email.reply_to, email.subject, email.text, email.html, attachments))
