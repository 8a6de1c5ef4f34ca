"""Gives a run a folder `/tmp` in its own memory, for `tempfile` and the libraries that use it.

The files that Python could read during the build are gone in a built plugin, and its C library would
crash on any path. So during a run, the functions that take a path are replaced with those below.
"""

import builtins
import errno
import functools
import io
import itertools
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

FOLDER = "/tmp"
# Descriptors from this number on are for these files.
FIRST_DESCRIPTOR = 1000
# These functions take a path, and have nothing to do for a file that exists.
IGNORED_FUNCTIONS = ("chmod", "utime")
UNSUPPORTED_FUNCTIONS = ("chdir", "link", "symlink", "readlink", "pathconf")

is_running = False
# Each file is the bytes of its contents, and each folder is None.
entries: dict[str, bytearray | None] = {}
open_files: dict[int, "File"] = {}
descriptors = itertools.count(FIRST_DESCRIPTOR)


def begin_run() -> None:
    """Starts with an empty folder, so that a reused instance keeps no file from an earlier task."""
    global is_running
    is_running = True
    open_files.clear()
    entries.clear()
    entries.update({"/": None, FOLDER: None})


def error(number: int, path: object) -> OSError:
    advice = f" (a built plugin has files only in {FOLDER})" if number == errno.ENOENT else ""
    return OSError(number, os.strerror(number) + advice, path)


def full_path(path: Any) -> str:
    return os.path.normpath(os.path.join("/", os.fsdecode(path)))


def find(path: Any) -> bytearray | None:
    if full_path(path) not in entries:
        raise error(errno.ENOENT, path)
    return entries[full_path(path)]


def create(path: Any, contents: bytearray | None) -> None:
    name = full_path(path)
    if name in entries:
        raise error(errno.EEXIST, path)
    if not name.startswith(FOLDER + "/") or find(os.path.dirname(name)) is not None:
        raise error(errno.ENOENT, path)
    entries[name] = contents


class File(io.RawIOBase):
    """An open file."""

    def __init__(self, contents: bytearray, flags: int) -> None:
        self.contents = contents
        self.flags = flags
        self.position = len(contents) if flags & os.O_APPEND else 0
        self.descriptor = next(descriptors)
        self.name: object = self.descriptor
        self.mode = "rb"

    def fileno(self) -> int:
        return self.descriptor

    def readable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_WRONLY

    def writable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    def seekable(self) -> bool:
        return True

    def require(self, is_allowed: bool) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if not is_allowed:
            raise io.UnsupportedOperation("the file is not open for that")

    def readinto(self, buffer: Any) -> int:
        self.require(self.readable())
        chunk = self.contents[self.position : self.position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self.position += len(chunk)
        return len(chunk)

    def write(self, data: Any) -> int:
        self.require(self.writable())
        chunk = bytes(data)
        start = len(self.contents) if self.flags & os.O_APPEND else self.position
        self.contents.extend(bytes(max(0, start - len(self.contents))))
        self.position = start + len(chunk)
        self.contents[start : self.position] = chunk
        return len(chunk)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, len(self.contents))[whence]
        if position < 0:
            raise error(errno.EINVAL, self.name)
        self.position = position
        return position

    def truncate(self, size: int | None = None) -> int:
        self.require(self.writable())
        size = self.position if size is None else size
        self.contents[size:] = bytes(max(0, size - len(self.contents)))
        return size

    def close(self) -> None:
        open_files.pop(self.descriptor, None)
        super().close()


class BorrowedFile(io.RawIOBase):
    """A second handle on an open file. It shares that file's position, and leaves it open."""

    def __init__(self, file: File) -> None:
        self.name = file.name
        self.mode = file.mode
        for method in ("fileno", "readable", "writable", "seekable", "readinto", "write", "seek", "truncate"):
            setattr(self, method, getattr(file, method))


def open_descriptor(path: Any, flags: int, mode: int = 0o777, **_options: object) -> int:
    if path == os.devnull:
        entries[os.devnull] = bytearray()
    if flags & os.O_CREAT and (flags & os.O_EXCL or full_path(path) not in entries):
        create(path, bytearray())
    contents = find(path)
    if contents is None:
        raise error(errno.EISDIR, path)
    if flags & os.O_TRUNC:
        contents.clear()
    file = File(contents, flags)
    open_files[file.descriptor] = file
    return file.descriptor


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[Any, int], int] | None = None,
) -> object:
    """Does the work of the built-in `open`."""
    letter = next((letter for letter in "wxa" if letter in mode), "r")
    flags = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT | os.O_APPEND}[letter]
    flags |= os.O_RDWR if "+" in mode else os.O_RDONLY if letter == "r" else os.O_WRONLY
    opened = open_files[file if isinstance(file, int) else (opener or open_descriptor)(file, flags)]
    raw = opened if closefd else BorrowedFile(opened)
    raw.name = file if isinstance(file, int) else os.fspath(file)
    raw.mode = f"{letter}b+" if "+" in mode else f"{letter}b"
    if buffering == 0:
        return raw
    buffered: Any = io.BufferedRandom if "+" in mode else io.BufferedReader if letter == "r" else io.BufferedWriter
    if "b" in mode:
        return buffered(raw)
    text = io.TextIOWrapper(buffered(raw), encoding or "utf-8", errors, newline)
    vars(text)["mode"] = mode
    return text


def status(path: Any, **_options: object) -> os.stat_result:
    contents = open_files[path].contents if isinstance(path, int) else find(path)
    mode = stat.S_IFDIR | 0o700 if contents is None else stat.S_IFREG | 0o600
    inode = hash(full_path(path)) if contents is None else id(contents)
    times = {"st_atime_ns": 0, "st_mtime_ns": 0, "st_ctime_ns": 0}
    # ZIP files cannot hold a time before 1980, so every file dates from 2000.
    made_at = 946_684_800
    return os.stat_result((mode, inode, 0, 1, 0, 0, len(contents or b""), made_at, made_at, made_at), times)


def names_in(path: Any = ".") -> list[str]:
    if find(path) is not None:
        raise error(errno.ENOTDIR, path)
    folder = full_path(path)
    return [os.path.basename(name) for name in entries if name != "/" and os.path.dirname(name) == folder]


@dataclass
class Entry:
    """Stands in for `os.DirEntry`."""

    name: str
    path: str

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, **_options: object) -> bool:
        return find(self.path) is None

    def is_file(self, **_options: object) -> bool:
        return not self.is_dir()

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, **_options: object) -> os.stat_result:
        return status(self.path)


class Scan:
    """Stands in for the result of `os.scandir`, which is an iterator and a context manager."""

    def __init__(self, path: Any = ".") -> None:
        self.found = iter([Entry(name, os.path.join(path, name)) for name in names_in(path)])

    def __iter__(self) -> Iterator[Entry]:
        return self

    def __next__(self) -> Entry:
        return next(self.found)

    def __enter__(self) -> Iterator[Entry]:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.found = iter([])


def remove_file(path: Any, **_options: object) -> None:
    if find(path) is None:
        raise error(errno.EISDIR, path)
    del entries[full_path(path)]


def remove_folder(path: Any, **_options: object) -> None:
    if names_in(path):
        raise error(errno.ENOTEMPTY, path)
    del entries[full_path(path)]


def rename(src: Any, dst: Any, **_options: object) -> None:
    contents = find(src)
    old = full_path(src)
    new = full_path(dst)
    if new == old:
        return
    if new.startswith(old + "/"):
        raise error(errno.EINVAL, dst)
    if new in entries:
        (remove_folder if contents is None else remove_file)(new)
    create(new, contents)
    for name in [name for name in entries if name == old or name.startswith(old + "/")]:
        entries[new + name.removeprefix(old)] = entries.pop(name)


def truncate(path: Any, length: int) -> None:
    with open_files[open_descriptor(path, os.O_WRONLY)] as file:
        file.truncate(length)


def check_exists(path: Any, *_args: object, **_options: object) -> None:
    status(path)


def refuse(path: Any, *_args: object, **_options: object) -> None:
    raise error(errno.EINVAL if full_path(path) in entries else errno.ENOENT, path)


def during_runs(real: Callable[..., object], replacement: Callable[..., object]) -> Callable[..., object]:
    """Returns a function that calls `real` during the build, and for the standard streams."""

    @functools.wraps(real)
    def choose(*args: object, **options: object) -> object:
        is_real_descriptor = bool(args) and isinstance(args[0], int) and args[0] not in open_files
        return (replacement if is_running and not is_real_descriptor else real)(*args, **options)

    # A class may keep the function as an attribute, and a built-in one does not then become a method.
    return staticmethod(choose)


def install() -> None:
    """Replaces the functions, before any library can keep a reference to one."""
    replacements: dict[str, Callable[..., object]] = {
        "open": open_descriptor,
        "close": lambda descriptor: open_files[descriptor].close(),
        "read": lambda descriptor, size: open_files[descriptor].read(size),
        "write": lambda descriptor, data: open_files[descriptor].write(data),
        "lseek": lambda descriptor, offset, whence: open_files[descriptor].seek(offset, whence),
        "ftruncate": lambda descriptor, size: open_files[descriptor].truncate(size),
        "access": lambda path, _mode, **_options: full_path(path) in entries,
        "mkdir": lambda path, *_args, **_options: create(path, None),
        "rmdir": remove_folder,
        "truncate": truncate,
        "listdir": names_in,
        "scandir": Scan,
        **dict.fromkeys(("stat", "lstat", "fstat"), status),
        **dict.fromkeys(("remove", "unlink"), remove_file),
        **dict.fromkeys(("rename", "replace"), rename),
        **dict.fromkeys(("fsync", *IGNORED_FUNCTIONS), check_exists),
        **dict.fromkeys(UNSUPPORTED_FUNCTIONS, refuse),
    }
    for name, replacement in replacements.items():
        function = during_runs(getattr(os, name), replacement)
        # The import system calls the module `posix` directly.
        for module in (os, sys.modules["posix"]):
            setattr(module, name, function)
    function = during_runs(builtins.open, open_file)
    for module in (builtins, io, sys.modules["_io"]):
        vars(module)["open"] = function
    tempfile.tempdir = FOLDER
