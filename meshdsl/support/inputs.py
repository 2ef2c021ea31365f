"""Track the files that this process has read, by inode, so that no output overwrites one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

_read: set[tuple[int, ...]] = set()
_watching = [False]


def note_read(path: str | bytes | int | os.PathLike[str]) -> None:
    with suppress(OSError, ValueError):
        _read.add(_identity(path))


def was_read(path: str | os.PathLike[str]) -> bool:
    return _identity(path) in _read


@contextmanager
def watched() -> Iterator[None]:
    """Clear the record, and add every file that Python code opens inside, by an audit hook."""
    _add_hook()
    _read.clear()
    with watching(True):
        yield


@contextmanager
def watching(wanted: bool) -> Iterator[None]:
    """Turn the audit hook's recording on or off inside."""
    _watching.append(wanted)
    try:
        yield
    finally:
        _watching.pop()


@cache
def _add_hook() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watching[-1] and not arguments[2] & os.O_WRONLY:
            note_read(arguments[0])

    sys.addaudithook(audit)


def _identity(path: str | bytes | int | os.PathLike[str]) -> tuple[int, ...]:
    """With the size and the time, because a new file can get the inode of a deleted one."""
    status = os.stat(path)  # noqa: PTH116 - It may be a descriptor.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
