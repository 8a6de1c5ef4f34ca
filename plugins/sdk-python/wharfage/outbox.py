"""Sends messages and mail to the destinations that `allow.publish` and `allow.mail` grant.

The host holds them until the handler has succeeded, and sends nothing if the handler fails.
"""

import json
from collections.abc import Mapping, Sequence

from wit_world.imports import outbox

from ._failure import call_host
from ._values import to_bytes, to_fields, to_optional_text, to_text


def send(queue: str, value: object) -> None:
    """Sends `value` to a queue as JSON. The message leaves only after the handler has succeeded."""
    body = json.dumps(value, allow_nan=False).encode()
    publish("", queue, body, properties={"content-type": "application/json"})


def publish(
    exchange: str,
    routing_key: str,
    body: bytes | str,
    *,
    properties: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Publishes a message to an exchange. The message leaves only after the handler has succeeded.

    An empty `exchange` is the default exchange, where the routing key is the name of a queue.
    `properties` holds AMQP properties, such as `content-type`, `correlation-id` and `type`.
    """
    message = outbox.Message(
        exchange=to_text(exchange),
        routing_key=to_text(routing_key),
        properties=to_fields(properties),
        headers=to_fields(headers),
        body=to_bytes(body),
    )
    call_host(outbox.publish, message)


def mail(
    to: str | Sequence[str],
    subject: str,
    text: str,
    *,
    html: str | None = None,
    reply_to: str | None = None,
    attachments: Sequence[tuple[str, str, bytes]] = (),
) -> None:
    """Sends an email from the address in the host's `mail.from` setting.

    The email leaves only after the handler has succeeded. `text` is its body in plain text, and
    `html` is the same body in HTML. Each attachment is a tuple of a file name, a content type and
    the file's contents.
    """
    files = [
        outbox.Attachment(to_text(name), to_text(content_type), to_bytes(contents))
        for name, content_type, contents in attachments
    ]
    recipients = [to] if isinstance(to, str) else to
    email = outbox.Email(
        to=[to_text(address) for address in recipients],
        reply_to=to_optional_text(reply_to),
        subject=to_text(subject),
        text=to_text(text),
        html=to_optional_text(html),
        attachments=files,
    )
    call_host(outbox.mail, email)
