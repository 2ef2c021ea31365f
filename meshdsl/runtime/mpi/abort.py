"""End a launched job from one of its ranks."""

import fcntl
import os
import stat
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from meshdsl.runtime.mpi.finalize_fence import keep_connection_open

_MOST_SECONDS_TO_DRAIN = 1.0


def abort(message: str, *, rank: int | None = None, status: int = 1) -> NoReturn:
    """End every rank of the job, with a message about one: by default, this one."""
    from mpi4py import MPI

    report_failure(MPI.COMM_WORLD.rank if rank is None else rank, message)
    MPI.COMM_WORLD.Abort(status)
    os._exit(status)


def report_failure(rank: int, message: str) -> None:
    """Say why the job is about to end, and see to it that it ends cleanly."""
    with suppress(OSError, ValueError):  # A closed or full stream must not keep the job alive.
        print(f"meshdsl: rank {rank} failed: {message}\n", end="", file=sys.stderr, flush=True)
        sys.stdout.flush()
        for stream in (sys.stderr, sys.stdout):
            _wait_until_read(stream.fileno())
    unlink_shared_memory()
    keep_connection_open()


def _wait_until_read(stream: int) -> None:
    """On an abort, MPICH's launcher drops what is still in a rank's pipe."""
    deadline = time.monotonic() + _MOST_SECONDS_TO_DRAIN
    while stat.S_ISFIFO(os.fstat(stream).st_mode) and time.monotonic() < deadline:
        if not any(fcntl.ioctl(stream, termios.FIONREAD, bytes(4))):
            return
        time.sleep(0.005)


def unlink_shared_memory() -> None:
    """Unlink MPICH's segments, which it leaves behind when a job fails. The memory stays mapped."""
    maps = Path("/proc/self/maps")
    for name in set(maps.read_text().split()) if maps.exists() else ():
        if name.startswith("/dev/shm/mpich_"):
            Path(name).unlink(missing_ok=True)
