"""Sends a request through the host, and keeps credentials from following a redirect to another host."""

import dataclasses
from urllib.parse import urljoin, urlsplit

from ._failure import Failure
from ._host import Fields, Request, host

MAX_REDIRECTS = 20
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
# A header is taken to hold a credential if its name has one of these in it.
CREDENTIAL_WORDS = (
    "auth",
    "cookie",
    "credential",
    "csrf",
    "key",
    "password",
    "secret",
    "session",
    "signature",
    "token",
)

Origin = tuple[str, str | None, int]


def send(request: Request) -> tuple[int, Fields, bytes]:
    return host().send(request)


def follow_redirects(request: Request) -> tuple[int, Fields, bytes]:
    """Sends a request and follows its redirects, by the rules of the Fetch standard."""
    guard = RedirectGuard()
    for _ in range(MAX_REDIRECTS + 1):
        status, headers, body = guard.send(request)
        target = redirect_target(request, status, headers)
        if target is None:
            return status, headers, body
        request = dataclasses.replace(request, url=target)
        method = request.method.upper()
        if (status == 303 and method != "HEAD") or (status < 303 and method == "POST"):
            kept = {name: value for name, value in request.headers.items() if not name.startswith("content-")}
            request = dataclasses.replace(request, method="GET", headers=kept, body=b"")
    raise Failure(f"there were more than {MAX_REDIRECTS} redirects", "partner_api", code="bad_redirect")


class RedirectGuard:
    """Takes credentials out of the requests with which a client follows redirects to another origin.

    Libraries follow redirects by themselves. `urllib` then passes on every header, and the others
    pass on all but `Authorization`.
    """

    def __init__(self) -> None:
        # These describe the redirect in the latest response, if that was one.
        self.target: Origin | None = None
        self.withheld: set[tuple[str, str]] = set()

    def send(self, request: Request) -> tuple[int, Fields, bytes]:
        withheld = self.withheld if origin(request.url) == self.target else set()
        self.target = None
        allowed = {name: value for name, value in request.headers.items() if (name, value) not in withheld}
        status, headers, body = send(dataclasses.replace(request, headers=allowed))
        if target := redirect_target(request, status, headers):
            self.target = origin(target)
            if self.target != origin(request.url):
                withheld = withheld | {header for header in allowed.items() if is_credential(header[0])}
            self.withheld = withheld
        return status, headers, body


def redirect_target(request: Request, status: int, headers: Fields) -> str | None:
    location = dict(headers).get("location")
    if status not in REDIRECT_STATUSES or location is None:
        return None
    try:
        target = urljoin(request.url, location)
        origin(target)
    except ValueError:
        raise Failure("a redirect's Location is not a URL", "partner_api", code="bad_redirect") from None
    return target


def origin(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def is_credential(name: str) -> bool:
    return "idempotency" not in name and any(word in name for word in CREDENTIAL_WORDS)
