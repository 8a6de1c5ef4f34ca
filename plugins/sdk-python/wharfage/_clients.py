"""Makes `http.client`, `urllib.request`, `urllib3`, `requests` and `httpx` send through the host.

The sandbox has no sockets and no `ssl`. `httpx` gets another transport. The others all write their
requests through `http.client`, which gets a stand-in for its socket.
"""

import http.client
import importlib
import importlib.util
import io
import urllib.request
from typing import Any

from ._failure import HostError
from ._host import Fields, Request
from ._transport import RedirectGuard
from ._values import to_millis

Patch = tuple[object, str, object]
"""An object, the name of one of its attributes, and a new value for that attribute."""

# These headers describe a connection, and the connections are the host's.
CONNECTION_HEADERS = ("host", "connection", "keep-alive", "transfer-encoding", "te", "expect", "proxy-connection")

guard = RedirectGuard()
# This replaces a library's own default for Accept-Encoding. The header is then left out, so that the
# host decompresses the response within its limits.
HOSTS_CHOICE = "chosen-by-the-host"
put_request = http.client.HTTPConnection.putrequest


def begin_run() -> None:
    guard.reset()


def send(method: str, url: str, fields: Fields, body: bytes, timeout: object) -> tuple[int, Fields, bytes]:
    headers: dict[str, str] = {}
    for name, value in fields:
        name = name.lower()
        if name not in CONNECTION_HEADERS:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if headers.get("accept-encoding") == HOSTS_CHOICE:
        del headers["accept-encoding"]
    timeout_ms = to_millis(timeout) if isinstance(timeout, int | float) else None
    return guard.send(Request(method, url, headers, body, timeout_ms))


class HostSocket:
    """Collects the request that `http.client` writes, and sends it when the response is read."""

    def __init__(self, origin: str, timeout: object) -> None:
        self.origin = origin
        self.timeout = timeout
        self.written = io.BytesIO()

    def sendall(self, data: bytes) -> None:
        self.written.write(data)

    def settimeout(self, timeout: object) -> None:
        self.timeout = timeout

    def close(self) -> None:
        pass

    def shutdown(self, _how: int) -> None:
        pass

    def makefile(self, _mode: str) -> io.BytesIO:
        written = self.written
        written.seek(0)
        method, target, _ = written.readline().decode().split(" ")
        headers = http.client.parse_headers(written)
        body = read_chunks(written) if headers["transfer-encoding"] == "chunked" else written.read()
        url = self.origin + target if target.startswith("/") else target
        try:
            status, fields, body = send(method, url, headers.items(), body, self.timeout)
        except HostError as error:
            # The library turns these into its own exceptions, which a plugin may expect to catch.
            if error.kind == "timed_out":
                raise TimeoutError(error.reason) from error
            if error.kind == "unavailable":
                raise ConnectionError(error.reason) from error
            raise
        lines = [f"HTTP/1.1 {status} {http.client.responses.get(status, '')}", "connection: close"]
        lines += [f"{name}: {value}" for name, value in fields if name not in CONNECTION_HEADERS]
        return io.BytesIO("\r\n".join([*lines, "", ""]).encode() + body)


def read_chunks(stream: io.BytesIO) -> bytes:
    """Reads a body that has the transfer encoding `chunked`."""
    chunks = []
    while size := int(stream.readline(), 16):
        chunks.append(stream.read(size))
        stream.readline()
    return b"".join(chunks)


def connect(connection: Any) -> None:
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    name = f"[{connection.host}]" if ":" in connection.host else connection.host
    port = "" if connection.port == connection.default_port else f":{connection.port}"
    connection.sock = HostSocket(f"{scheme}://{name}{port}", connection.timeout)


def put_request_without_encoding(
    connection: Any, method: str, url: str, skip_host: bool = False, skip_accept_encoding: bool = True
) -> None:
    put_request(connection, method, url, skip_host, skip_accept_encoding=True)


def https_class(http_class: Any) -> type:
    """Returns a class of connections for HTTPS. It ignores TLS options, because TLS is the host's."""

    def initialise(self: object, host: str, port: int | None = None, **options: object) -> None:
        http_class.__init__(self, host, port, **{name: options[name] for name in options.keys() & {"timeout"}})

    members = {"__init__": initialise, "default_port": http.client.HTTPS_PORT, "is_verified": True}
    return type("HTTPSConnection", (http_class,), members)


class HTTPSHandler(urllib.request.AbstractHTTPHandler):
    """Stands in for the class that `urllib.request` has only where there is `ssl`."""

    def __init__(self, debuglevel: int = 0, **_tls_options: object) -> None:
        super().__init__(debuglevel)

    def https_open(self, request: urllib.request.Request) -> object:
        return self.do_open(http.client.HTTPSConnection, request)

    https_request = urllib.request.AbstractHTTPHandler.do_request_


def patches() -> list[Patch]:
    """Imports each client that is installed, and returns the changes that it needs."""
    found: list[Patch] = [
        (http.client.HTTPConnection, "connect", connect),
        (http.client.HTTPConnection, "putrequest", put_request_without_encoding),
        (http.client, "HTTPSConnection", https_class(http.client.HTTPConnection)),
        (urllib.request, "HTTPSHandler", HTTPSHandler),
    ]
    for name, patches_for in [("urllib3", urllib3_patches), ("requests", requests_patches), ("httpx", httpx_patches)]:
        if importlib.util.find_spec(name):
            found += patches_for(importlib.import_module(name))
    return found


def urllib3_patches(urllib3: Any) -> list[Patch]:
    connection = urllib3.connection.HTTPConnection
    return [(connection, "connect", connect), (urllib3.HTTPSConnectionPool, "ConnectionCls", https_class(connection))]


def requests_patches(requests: Any) -> list[Patch]:
    return [
        (requests.utils, "DEFAULT_ACCEPT_ENCODING", HOSTS_CHOICE),
        # This method would look for a file of certificates.
        (requests.adapters.HTTPAdapter, "cert_verify", do_nothing),
    ]


def httpx_patches(httpx: Any) -> list[Patch]:
    def handle_request(_transport: object, request: Any) -> object:
        timeout = request.extensions.get("timeout", {}).get("read")
        try:
            answer = send(request.method, str(request.url), request.headers.multi_items(), request.read(), timeout)
        except HostError as error:
            if error.kind == "timed_out":
                raise httpx.ReadTimeout(error.reason) from error
            if error.kind == "unavailable":
                raise httpx.ConnectError(error.reason) from error
            raise
        status, fields, body = answer
        headers = [(name.encode(), value.encode()) for name, value in fields]
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))

    transport = httpx.HTTPTransport
    return [
        (importlib.import_module("httpx._client"), "ACCEPT_ENCODING", HOSTS_CHOICE),
        (transport, "handle_request", handle_request),
        (transport, "__enter__", lambda self: self),
        *[(transport, name, do_nothing) for name in ("__init__", "__exit__", "close")],
    ]


def do_nothing(*_args: object, **_kwargs: object) -> None:
    pass
