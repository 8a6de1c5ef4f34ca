"""Requests to what `allow.http` grants. They leave at once, and a failure does not undo them."""

import json as jsonlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Self

from wit_world.imports import http

from . import context
from ._failure import Failure, call
from ._values import data, fields, millis, text


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes

    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """The body, parsed. One that is not JSON is a `partner_api` failure."""
        try:
            return jsonlib.loads(self.body)
        except ValueError as error:
            raise Failure(f"the response is wrong: {error}", "partner_api", code="bad_response") from None

    def retry_after(self) -> timedelta | None:
        """What Retry-After asks for, in seconds or as a date."""
        asked = self.headers.get("retry-after", "").strip()
        try:
            if asked.isdecimal():
                return timedelta(seconds=int(asked))
            now = parsedate_to_datetime(self.headers["date"]) if "date" in self.headers else context.now()
            return max(parsedate_to_datetime(asked) - now, timedelta())
        except (ValueError, TypeError, OverflowError):
            return None

    def raise_for_status(self) -> Self:
        """Passes a 2xx response on. 408, 425 and 429 are `transient`; 401, 403, 3xx and 5xx are `partner_api`;
        another 4xx is `validation`. The code is http_STATUS, and Retry-After is honoured."""
        status = self.status
        if 200 <= status < 300:
            return self
        is_refusal = 400 <= status < 500 and status not in (401, 403)
        category = "transient" if status in (408, 425, 429) else "validation" if is_refusal else "partner_api"
        reason = f"HTTP {status}: {' '.join(self.text()[:300].split())}".removesuffix(": ")
        wait = self.retry_after()
        raise Failure(reason, category, code=f"http_{status}", retry_after=wait, details={"status": status})


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | str = b"",
    json: object = None,
    timeout: timedelta | None = None,
) -> Response:
    """Any status is a response, and redirects are not followed."""
    given = {name.lower(): value for name, value in fields(headers)}
    if json is not None:
        body = jsonlib.dumps(json, allow_nan=False).encode()
        given.setdefault("content-type", "application/json")
    response = call(http.send, http.Request(text(method), text(url), fields(given), data(body), millis(timeout)))
    return Response(response.status, dict(response.headers), response.body)


def get(url: str, *, headers: Mapping[str, str] | None = None) -> Response:
    return request("GET", url, headers=headers)


def post(url: str, json: object, *, headers: Mapping[str, str] | None = None) -> Response:
    return request("POST", url, headers=headers, json=json)
