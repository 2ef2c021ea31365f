"""A cache on disk for what the compilers make. Whatever goes wrong with it, the work is just done again.

An entry is a checksum and plain bytes. It appears by renaming, so that jobs need no locks.
"""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from meshdsl.errors import Error
from meshdsl.mlir.tools import toolchain_stamp
from meshdsl.support.files import atomic_write

MOST_BYTES = 2**28
MOST_ENTRIES = 4096

_ENTRY = re.compile(r"\.?[0-9a-f]{64}\.meshdsl(\.\w+\.part)?")
"""Entries, and the temporary files of writers that were killed. No other file is ever removed."""
_CHECKSUM_BYTES = 32


def cached(inputs: Sequence[str], make: Callable[[], bytes]) -> bytes:
    """The result of `make`, keyed by the inputs, meshdsl's sources and the toolchain."""
    if (contents := lookup(inputs)) is None:
        store(inputs, contents := make())
    return contents


def lookup(inputs: Sequence[str]) -> bytes | None:
    return _read(*entry) if (entry := _entry(inputs)) else None


def store(inputs: Sequence[str], contents: bytes) -> None:
    if entry := _entry(inputs):
        path, key = entry
        with suppress(OSError, Error):
            _write(path, _digest([key, contents]) + contents)


def _entry(inputs: Sequence[str]) -> tuple[Path, bytes] | None:
    if (where := folder()) is None:
        return None
    key = _digest([_installation(), *(each.encode(errors="surrogatepass") for each in inputs)])
    return where / f"{key.hex()}.meshdsl", key


def folder() -> Path | None:
    """`None` if the cache is turned off, or has nowhere to be."""
    if chosen := os.environ.get("MESHDSL_CACHE"):
        return None if chosen == "off" else Path(chosen)
    try:
        return platformdirs.user_cache_path("meshdsl")
    except RuntimeError:  # The user has no home.
        return None


def _read(path: Path, key: bytes) -> bytes | None:
    """An entry is code that will run, so it counts only if nobody else could have written it."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:  # noqa: PTH123
            status = os.fstat(stream.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022 or status.st_size > MOST_BYTES:
                return None
            checksum, contents = stream.read(_CHECKSUM_BYTES), stream.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return contents if checksum == _digest([key, contents or b""]) else None


def _write(path: Path, entry: bytes) -> None:
    if len(entry) > MOST_BYTES:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Trimming can cost more than the check that an empty entry saves, so only one in 256 of those does it.
    if len(entry) > _CHECKSUM_BYTES or path.name.startswith("00"):
        _trim(path.parent, MOST_BYTES - len(entry))
    path.unlink(missing_ok=True)  # A bad entry must not pass on its mode, or lead elsewhere as a link.
    with atomic_write(path) as stream:
        os.fchmod(stream.fileno(), 0o600)
        stream.write(entry)


def _trim(where: Path, room: int) -> None:
    """Keep the most recently used entries that fit."""
    entries = []
    for path in where.iterdir():
        if _ENTRY.fullmatch(path.name):
            with suppress(FileNotFoundError):
                entries.append((path.lstat(), path))
    for count, (status, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime_ns), 1):
        room -= status.st_size
        if room < 0 or count >= MOST_ENTRIES:
            with suppress(OSError):
                path.unlink()


@cache
def _installation() -> bytes:
    sources = []
    for parent, _, names in sorted(os.walk(Path(__file__).parents[1])):
        for name in sorted(each for each in names if each.endswith((".py", ".mlir"))):
            # Every process does this, and pathlib would take three times as long.
            with open(f"{parent}/{name}", "rb", buffering=0) as source:  # noqa: PTH123
                sources.append(source.read())
    return _digest([toolchain_stamp().encode(), *sources])


def _digest(parts: Sequence[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()
