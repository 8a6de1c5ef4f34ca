"""Reading from the folders that `allow.files` mounts."""

from collections.abc import Iterator

from wit_world.imports import files

from ._failure import call
from ._values import text

CHUNK = 256 << 10


def size(mount: str, path: str) -> int:
    return call(files.size, text(mount), text(path))


def chunks(mount: str, path: str) -> Iterator[bytes]:
    """A file in pieces, so that its size does not count against the plugin's memory."""
    offset = 0
    while chunk := call(files.read, text(mount), text(path), offset, CHUNK):
        offset += len(chunk)
        yield chunk


def read(mount: str, path: str) -> bytes:
    """The whole of a file. One that is not there is `transient`."""
    return b"".join(chunks(mount, path))
