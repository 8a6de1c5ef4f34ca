"""Turns any exception that a plugin lets out into a `Failure`."""

import os
import traceback
import urllib.error
from collections.abc import Iterator
from typing import Any

from ._failure import Failure, HostError
from .http import Response

MAX_CAUSE_DEPTH = 5
# A library can wrap the host's error in several exceptions of its own.
MAX_SEARCH_DEPTH = 10
HTTP_PACKAGES = ("urllib", "urllib3", "requests", "httpx")
# The names of the exceptions for a request that got no response end in one of these.
NO_RESPONSE_NAMES = (
    "ConnectionError",
    "ConnectError",
    "Timeout",
    "TimeoutError",
    "URLError",
    "ProtocolError",
    "MaxRetryError",
)


def to_failure(error: Exception) -> Failure:
    """An HTTP client's exception gets the category that `wharfage.http` would have given it."""
    if isinstance(error, Failure):
        return error
    package = type(error).__module__.partition(".")[0]
    if package in HTTP_PACKAGES or isinstance(error, ConnectionError | TimeoutError):
        if response := response_in(error):
            try:
                response.raise_for_status()
            except Failure as failure:
                return failure
        for cause in causes(error) if type(error).__name__.endswith(NO_RESPONSE_NAMES) else []:
            if isinstance(cause, HostError):
                return cause
        if type(error).__name__ in ("RetryError", "MaxRetryError"):
            return Failure(describe_exception(error), "partner_api", code=type(error).__name__)
    return Failure(describe_exception(error), "processing", code=type(error).__name__)


def response_in(error: Exception) -> Response | None:
    """Returns the response for which a client's `raise_for_status` raised this exception."""
    if isinstance(error, urllib.error.HTTPError):
        return Response(error.code, lower_names(error.headers), error.read())
    if type(error).__name__ not in ("HTTPError", "HTTPStatusError"):
        return None
    response: Any = getattr(error, "response", None)
    if response is None:
        return None
    # httpx refuses to give the body of a streamed response that has not been read.
    body = getattr(response, "_content", None) or b""
    return Response(response.status_code, lower_names(response.headers), body)


def lower_names(headers: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in (headers or {}).items()}


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yields an exception, and then each one that led to it."""
    cause: BaseException | None = error
    for _ in range(MAX_SEARCH_DEPTH):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__ or cause.__context__


def describe_exception(error: BaseException, depth: int = 0) -> str:
    """Formats an exception, its stack frames (innermost first) and its causes.

    The frames quote no code, because a built plugin has no source files. `depth` is the exception's
    position in the chain of causes.
    """
    headline = f"{type(error).__name__}: {error}"
    if isinstance(error, ImportError) or type(error).__name__ == "ZoneInfoNotFoundError":
        headline += " (a built plugin has no files: load it at the top of app.py)"

    frames = list(traceback.walk_tb(error.__traceback__))
    if depth == 0:
        # The outermost frame is the SDK's own call into app.py.
        frames = frames[1:]

    lines = [headline]
    for frame, line_number in reversed(frames):
        folder, file_name = os.path.split(frame.f_code.co_filename)
        if file_name == "__init__.py":
            file_name = f"{os.path.basename(folder)}/{file_name}"
        lines.append(f"  at {frame.f_code.co_name} ({file_name}:{line_number})")
    if error.__cause__ and depth < MAX_CAUSE_DEPTH:
        lines.append(f"caused by {describe_exception(error.__cause__, depth + 1)}")
    return "\n".join(lines)
