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
        self.reset()

    def reset(self) -> None:
        # Each credential is a header's name and value.
        self.sent: set[tuple[Origin, tuple[str, str]]] = set()
        self.withheld: set[tuple[Origin, tuple[str, str]]] = set()
        self.redirected: set[tuple[str, str]] = set()

    def send(self, request: Request) -> tuple[int, Fields, bytes]:
        # A library may read a Location in its own way, so the request after a redirect is taken to be
        # its next hop, wherever it goes. What is withheld there stays withheld, in case of a retry.
        target = origin(request.url)
        credentials = {header for header in request.headers.items() if is_credential(header[0])}
        self.withheld |= {(target, header) for header in credentials & self.redirected} - self.sent
        self.redirected = set()
        allowed = dict(request.headers)
        for header in credentials:
            if (target, header) in self.withheld:
                host().log("debug", f"{header[0]} is not sent to {target[1]}, because a redirect led there")
                del allowed[header[0]]
            else:
                self.sent.add((target, header))
        status, headers, body = send(dataclasses.replace(request, headers=allowed))
        if status in REDIRECT_STATUSES:
            self.redirected = credentials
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
    # The host reads a backslash as a slash, as browsers do.
    parts = urlsplit(url.replace("\\", "/"))
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def is_credential(name: str) -> bool:
    return "idempotency" not in name and any(word in name for word in CREDENTIAL_WORDS)
