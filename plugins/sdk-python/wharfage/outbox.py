"""Sends messages, replies and mail, which `allow.publish`, `allow.reply` and `allow.mail` grant.

The host holds them until the handler has succeeded, and sends nothing if the handler fails.

A value that is sent as JSON can hold dataclasses and enums. A `Decimal` or a `UUID` in it becomes
text, and so does a date or a time, in the format of ISO 8601.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from ._host import Email, Message, host
from ._values import to_bytes, to_fields, to_json, to_optional_text, to_text

_JSON = {"content-type": "application/json"}


def send(queue: str, value: object, *, delay: timedelta | None = None) -> None:
    """Sends `value` to a queue as JSON. The message leaves only after the handler has succeeded.

    With a `delay`, the message's task starts only after that time. The queue must then be one that
    the host consumes.
    """
    publish("", queue, to_json(value), properties=_JSON, delay=delay)


def reply(
    value: object, *, properties: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
) -> None:
    """Answers the caller that the task's `reply-to` property names, once the handler has succeeded.

    Bytes are sent as they are, and any other value as JSON. The reply has the task's
    `correlation-id`, and is dropped if the caller has gone.
    """
    if not isinstance(value, bytes | bytearray | memoryview):
        value = to_json(value)
        properties = {**_JSON, **(properties or {})}
    host().reply(Message("", "", dict(to_fields(properties)), dict(to_fields(headers)), to_bytes(value)))


def publish(
    exchange: str,
    routing_key: str,
    body: bytes | str,
    *,
    properties: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    delay: timedelta | None = None,
) -> None:
    """Publishes a message to an exchange. The message leaves only after the handler has succeeded.

    An empty `exchange` is the default exchange, where the routing key is the name of a queue.
    `properties` holds AMQP properties, such as `content-type`, `correlation-id` and `type`.
    `delay` is as for `send`.
    """
    message = Message(
        exchange=to_text(exchange),
        routing_key=to_text(routing_key),
        properties=dict(to_fields(properties)),
        headers=dict(to_fields(headers)),
        body=to_bytes(body),
        delay=delay,
    )
    host().publish(message)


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
    files = [(to_text(name), to_text(content_type), to_bytes(contents)) for name, content_type, contents in attachments]
    recipients = [to] if isinstance(to, str) else to
    email = Email(
        to=[to_text(address) for address in recipients],
        reply_to=to_optional_text(reply_to),
        subject=to_text(subject),
        text=to_text(text),
        html=to_optional_text(html),
        attachments=files,
    )
    host().send_mail(email)
