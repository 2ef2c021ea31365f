"""Exit notices: how a rank that ends before it shares a private communicator tells the others.

A message would not do. It could match one of the user's receives, or go to a program that has ended.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from meshdsl.runtime.mpi.detect import Launch, current_launch

_KEPT_SECONDS = 30 * 24 * 3600


class NoticeStore(Protocol):
    def post(self, rank: int, status: int) -> None: ...

    def status_of(self, rank: int) -> int | None:
        """`None` unless the rank has ended."""


def notice_store() -> NoticeStore:
    launch = current_launch()
    return SlurmStepFolder(launch) if launch and launch.is_srun else _NameService()


class _NameService:
    """MPI's name service, which the launcher provides."""

    def post(self, rank: int, status: int) -> None:
        from mpi4py import MPI

        with _ignoring_errors():
            MPI.Publish_name(self._name(rank), str(status))

    def status_of(self, rank: int) -> int | None:
        from mpi4py import MPI

        with _ignoring_errors():
            found = MPI.Lookup_name(self._name(rank))
            return int(found) if found.isdecimal() else None

    def _name(self, rank: int) -> str:
        """Several jobs can share one PMIx server."""
        return f"meshdsl-{rank}-{os.environ.get('PMIX_NAMESPACE', 'ended')}"


@contextmanager
def _ignoring_errors() -> Iterator[None]:
    """A name that is missing is an error, and the user may have made those fatal."""
    from mpi4py import MPI

    handlers = [(comm, comm.Get_errhandler()) for comm in (MPI.COMM_WORLD, MPI.COMM_SELF)]
    for comm, _ in handlers:
        comm.Set_errhandler(MPI.ERRORS_RETURN)
    try:
        with suppress(MPI.Exception):
            yield
    finally:
        for comm, handler in handlers:
            comm.Set_errhandler(handler)


class SlurmStepFolder:
    """Slurm's PMIx has no name service, but its nodes share the home folder. A notice is a symbolic link."""

    def __init__(self, launch: Launch) -> None:
        step = (os.environ.get(f"SLURM_{key}", "") for key in ("JOB_ID", "STEP_ID", "SRUN_COMM_PORT"))
        home = os.path.expanduser("~")  # noqa: PTH111
        self._folder, self._size = Path(home, ".local/state/meshdsl", f"step-{'-'.join(step)}"), launch.size

    def post(self, rank: int, status: int, *, has_initialised: bool = True) -> None:
        with suppress(OSError):
            with suppress(FileExistsError):
                self._folder.mkdir(mode=0o700, parents=True)
                self._remove_old_steps()
            (self._folder / f"{'joined' if has_initialised else 'absent'}-{rank}").symlink_to(str(status))
            if len(list(self._folder.iterdir())) == self._size:
                shutil.rmtree(self._folder)

    def status_of(self, rank: int) -> int | None:
        with suppress(OSError):
            return int((self._folder / f"joined-{rank}").readlink().name)
        return None

    def uninitialised_rank(self) -> int | None:
        """A rank that ended without `MPI_Init`."""
        with suppress(OSError):
            for notice in self._folder.glob("absent-*"):
                return int(notice.name.removeprefix("absent-"))
        return None

    def _remove_old_steps(self) -> None:
        """A step that was killed leaves its folder behind."""
        for other in self._folder.parent.glob("step-*"):
            with suppress(OSError):
                if other.lstat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(other)
