"""Sends HTTP requests to the addresses that the plugin's `allow.http` setting grants.

A request is sent at once, and it is not undone if the task then fails.

`urllib.request`, `requests` and `httpx` also go through the host, under the same grants.
"""

import json as jsonlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Self

from . import _transport, context
from ._failure import Failure
from ._host import Request
from ._values import to_bytes, to_fields, to_json, to_millis, to_text

# A failure's reason quotes at most this many characters of the response's body.
_MAX_EXCERPT_LENGTH = 300


@dataclass(frozen=True)
class Response:
    """An HTTP response with any status. Call `raise_for_status` to accept only a success."""

    status: int
    headers: dict[str, str]
    """The response's headers. Their names are in lower case."""
    body: bytes

    def text(self) -> str:
        """Returns the body as UTF-8 text. Bytes that are not valid become U+FFFD."""
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """Returns the body, parsed as JSON. Raises a `partner_api` failure if it is not JSON."""
        try:
            return jsonlib.loads(self.body)
        except ValueError as error:
            raise Failure(f"the response is wrong: {error}", "partner_api", code="bad_response") from None

    def retry_after(self) -> timedelta | None:
        """Returns the wait that the Retry-After header asks for.

        The header can hold seconds or a date. The result is None if the header is missing or cannot
        be read.
        """
        header = self.headers.get("retry-after", "").strip()
        try:
            if header.isdecimal():
                return timedelta(seconds=int(header))
            # A date is compared with the server's own clock, if the response gives that.
            now = parsedate_to_datetime(self.headers["date"]) if "date" in self.headers else context.now()
            return max(parsedate_to_datetime(header) - now, timedelta())
        except (ValueError, TypeError, OverflowError):
            return None

    def raise_for_status(self) -> Self:
        """Returns this response if its status is 2xx, and raises a `Failure` otherwise.

        - 408, 425 and 429 are `transient`.
        - 3xx, 401, 403 and 5xx are `partner_api`.
        - Any other 4xx is `validation`.

        The failure's code names the status, as in `http_503`. A retry waits at least as long as the
        Retry-After header asks.
        """
        if 200 <= self.status < 300:
            return self
        excerpt = " ".join(self.text()[:_MAX_EXCERPT_LENGTH].split())
        reason = f"HTTP {self.status}: {excerpt}" if excerpt else f"HTTP {self.status}"
        if 300 <= self.status < 400 and "location" in self.headers:
            reason += " (the redirect was not followed; see follow_redirects)"
        raise Failure(
            reason,
            _category_of(self.status),
            code=f"http_{self.status}",
            retry_after=self.retry_after(),
            details={"status": self.status},
        )


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | str = b"",
    json: object = None,
    timeout: timedelta | None = None,
    follow_redirects: bool = False,
) -> Response:
    """Sends a request, and returns the response whatever its status.

    With `follow_redirects`, up to 20 redirects are followed. Each URL must be granted. A header that
    looks like a credential, such as `Authorization` or `X-Api-Key`, is not sent on to another
    scheme, host or port.

    If `json` is given, it is sent in place of `body`, and the content type defaults to
    application/json. Raises a `HostError` if the request is not allowed or gets no response.
    """
    request_headers = {name.lower(): value for name, value in to_fields(headers)}
    if json is not None:
        body = to_json(json)
        request_headers.setdefault("content-type", "application/json")
    host_request = Request(
        method=to_text(method),
        url=to_text(url),
        headers=request_headers,
        body=to_bytes(body),
        timeout_ms=to_millis(timeout),
    )
    send = _transport.follow_redirects if follow_redirects else _transport.send
    status, response_headers, response_body = send(host_request)
    return Response(status, dict(response_headers), response_body)


def get(url: str, *, headers: Mapping[str, str] | None = None, follow_redirects: bool = False) -> Response:
    """Sends a GET request, and returns the response whatever its status."""
    return request("GET", url, headers=headers, follow_redirects=follow_redirects)


def post(
    url: str, json: object, *, headers: Mapping[str, str] | None = None, follow_redirects: bool = False
) -> Response:
    """Sends a POST request with a JSON body, and returns the response whatever its status."""
    return request("POST", url, headers=headers, json=json, follow_redirects=follow_redirects)


def _category_of(status: int) -> str:
    if status in (408, 425, 429):
        return "transient"
    if status in (401, 403):
        return "partner_api"
    if 400 <= status < 500:
        return "validation"
    return "partner_api"
