"""Messages and mail, to what `allow.publish` and `allow.mail` grant. They are sent only if the task succeeds."""

import json
from collections.abc import Mapping, Sequence

from wit_world.imports import outbox

from ._failure import call


def send(queue: str, value: object) -> None:
    """Sends `value` as JSON to a queue."""
    publish("", queue, json.dumps(value, allow_nan=False).encode(), properties={"content-type": "application/json"})


def publish(
    exchange: str,
    routing_key: str,
    body: bytes,
    *,
    properties: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Properties are such as content-type, correlation-id and type."""
    message = outbox.Message(exchange, routing_key, [*(properties or {}).items()], [*(headers or {}).items()], body)
    call(outbox.publish, message)


def mail(
    to: str | Sequence[str],
    subject: str,
    text: str,
    *,
    html: str | None = None,
    reply_to: str | None = None,
    attachments: Sequence[tuple[str, str, bytes]] = (),
) -> None:
    """Each attachment is a name, a content type and the contents."""
    files = [outbox.Attachment(*attachment) for attachment in attachments]
    call(outbox.mail, outbox.Email([to] if isinstance(to, str) else list(to), reply_to, subject, text, html, files))
