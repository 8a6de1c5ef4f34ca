"""Messages and mail, to what `allow.publish` and `allow.mail` grant. They are sent only once the handler has succeeded."""

import json
from collections.abc import Mapping, Sequence

from wit_world.imports import outbox

from ._failure import call
from ._values import data, fields, optional
from ._values import text as as_text


def send(queue: str, value: object) -> None:
    """Sends `value` as JSON to a queue."""
    publish("", queue, json.dumps(value, allow_nan=False).encode(), properties={"content-type": "application/json"})


def publish(
    exchange: str,
    routing_key: str,
    body: bytes | str,
    *,
    properties: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Properties are such as content-type, correlation-id and type."""
    message = outbox.Message(as_text(exchange), as_text(routing_key), fields(properties), fields(headers), data(body))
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
    files = [outbox.Attachment(as_text(name), as_text(kind), data(body)) for name, kind, body in attachments]
    recipients = [as_text(address) for address in ([to] if isinstance(to, str) else to)]
    call(
        outbox.mail,
        outbox.Email(recipients, optional(reply_to), as_text(subject), as_text(text), optional(html), files),
    )
