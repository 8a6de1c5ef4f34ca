"""Reads files from the folders that the plugin's `allow.files` setting mounts.

In each function, `mount` is the name of a folder in `allow.files`, and `path` is relative to that
folder. A file that does not exist raises a `HostError` whose category is `transient`.
"""

from collections.abc import Iterator

from ._host import host
from ._values import to_text

CHUNK = 256 * 1024
"""The number of bytes that `chunks` asks the host for at a time."""


def size(mount: str, path: str) -> int:
    """Returns the size of a file in bytes."""
    return host().file_size(to_text(mount), to_text(path))


def chunks(mount: str, path: str) -> Iterator[bytes]:
    """Reads a file one chunk at a time, so that it does not have to fit in the plugin's memory."""
    offset = 0
    while chunk := host().read_file(to_text(mount), to_text(path), offset, CHUNK):
        offset += len(chunk)
        yield chunk


def read(mount: str, path: str) -> bytes:
    """Reads the whole file at `path`, in the folder that `allow.files` names `mount`.

    Raises a `transient` failure if the file does not exist.
    """
    return b"".join(chunks(mount, path))
