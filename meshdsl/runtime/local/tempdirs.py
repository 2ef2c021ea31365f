"""Where local ranks and their launcher keep their files."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from meshdsl.errors import Error

_LONGEST_PATH = 70
"""The whole path of a socket must fit in about 100 bytes."""
_SESSION_BYTES = 2**20
_SEGMENT_BYTES = 2**24
"""Open MPI wants room for one rank's whole segment, though the ranks touch little of theirs."""
_TOUCHED_BYTES = 2**21


def for_session() -> Path:
    """For the socket and the launcher's own files."""
    short = [each for each in _temporary() if len(os.fsencode(each)) <= _LONGEST_PATH]
    return _first_with_room([*short, "/dev/shm"], _SESSION_BYTES)


def for_segments(ranks: int) -> Path:
    """For the shared memory that carries the messages."""
    return _first_with_room(["/dev/shm", *_temporary()], _SEGMENT_BYTES + ranks * _TOUCHED_BYTES)


def _temporary() -> list[str]:
    with suppress(FileNotFoundError):
        return [tempfile.gettempdir(), "/tmp"]
    return ["/tmp"]


def _first_with_room(folders: list[str], nbytes: int) -> Path:
    for folder in folders:
        if os.access(folder, os.W_OK | os.X_OK) and shutil.disk_usage(folder).free >= nbytes:
            return Path(folder)
    raise Error(
        f"Local ranks need {nbytes >> 20} MiB for their files, but {' and '.join(dict.fromkeys(folders))} "
        "are full or read-only. Make room, or name another folder in TMPDIR."
    )
