"""End a launched job from one of its ranks."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn


def abort(message: str, *, rank: int | None = None, status: int = 1) -> NoReturn:
    """End every rank of the job, with a message about one: by default, this one."""
    from mpi4py import MPI

    report_failure(MPI.COMM_WORLD.rank if rank is None else rank, message)
    MPI.COMM_WORLD.Abort(status)
    os._exit(status)


def report_failure(rank: int, message: str) -> None:
    with suppress(OSError, ValueError):  # A closed or full stream must not keep the job alive.
        print(f"meshdsl: rank {rank} failed: {message}\n", end="", file=sys.stderr, flush=True)
        sys.stdout.flush()
    unlink_shared_memory()


def unlink_shared_memory() -> None:
    """Unlink MPICH's segments, which it leaves behind when a job fails. The memory stays mapped."""
    maps = Path("/proc/self/maps")
    for name in set(maps.read_text().split()) if maps.exists() else ():
        if name.startswith("/dev/shm/mpich_"):
            Path(name).unlink(missing_ok=True)
