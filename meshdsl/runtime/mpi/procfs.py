"""What /proc says of other processes. One that is hidden counts as one that has ended."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def name(pid: int) -> str | None:
    return _read(pid, "comm") or None


def command_line(pid: int) -> str:
    return _read(pid, "cmdline")


def parent(pid: int) -> int | None:
    """A zombie has none."""
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return int(fields[1]) if fields and fields[0] != "Z" else None


def children(pid: int) -> set[int]:
    everyone = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal())
    return {each for each in everyone if parent(each) == pid}


def ancestry() -> Iterator[tuple[int, int]]:
    """This process and its ancestors, each with its parent."""
    pid = os.getpid()
    while above := parent(pid):
        yield pid, above
        pid = above


def is_pipe(pid: int, descriptor: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/fd/{descriptor}").is_fifo()
    return False


def own_sockets() -> list[int]:
    """The descriptors of this process that are sockets."""
    return [int(entry.name) for entry in Path("/proc/self/fd").iterdir() if entry.is_socket()]


def _read(pid: int, file: str) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    return ""
