"""Sends HTTP requests to the addresses that the plugin's `allow.http` setting grants.

A request is sent at once, and it is not undone if the task then fails.
"""

import json as jsonlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Self

from wit_world.imports import http

from . import context
from ._failure import Failure, call_host
from ._values import to_bytes, to_fields, to_millis, to_text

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
) -> Response:
    """Sends a request, and returns the response whatever its status. Redirects are not followed.

    If `json` is given, it is sent in place of `body`, and the content type defaults to
    application/json. Raises a `HostError` if the request is not allowed or gets no response.
    """
    request_headers = {name.lower(): value for name, value in to_fields(headers)}
    if json is not None:
        body = jsonlib.dumps(json, allow_nan=False).encode()
        request_headers.setdefault("content-type", "application/json")
    host_request = http.Request(
        method=to_text(method),
        url=to_text(url),
        headers=to_fields(request_headers),
        body=to_bytes(body),
        timeout_ms=to_millis(timeout),
    )
    response = call_host(http.send, host_request)
    return Response(response.status, dict(response.headers), response.body)


def get(url: str, *, headers: Mapping[str, str] | None = None) -> Response:
    """Sends a GET request, and returns the response whatever its status."""
    return request("GET", url, headers=headers)


def post(url: str, json: object, *, headers: Mapping[str, str] | None = None) -> Response:
    """Sends a POST request with a JSON body, and returns the response whatever its status."""
    return request("POST", url, headers=headers, json=json)


def _category_of(status: int) -> str:
    if status in (408, 425, 429):
        return "transient"
    if status in (401, 403):
        return "partner_api"
    if 400 <= status < 500:
        return "validation"
    return "partner_api"
