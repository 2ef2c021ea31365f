"""A process that ends a rank which waits in `MPI_Init` for another that has ended."""

import json
import os
import signal
import sys
import time
from contextlib import suppress

from meshdsl.runtime.mpi import procfs
from meshdsl.runtime.mpi.detect import Launch, own_task
from meshdsl.runtime.mpi.exit_notices import SlurmStepFolder
from meshdsl.runtime.mpi.slurm import cancel_step

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 3.0
"""A launcher that has started no rank for so long has started them all."""


class _Siblings:
    """The ranks on this machine, as the children of the launcher's daemon."""

    def __init__(self, launch: Launch) -> None:
        task = own_task(launch)
        self._daemon, self._expected = task and procfs.parent(task), launch.local_size or 0
        self._known: set[int] = set()
        self._last_start = time.monotonic()

    def one_is_missing(self) -> bool:
        if (
            not self._daemon
            or sum(procfs.parent(pid) == self._daemon for pid in self._known) >= self._expected
        ):
            return False
        before, self._known = self._known, procfs.children(self._daemon)
        if not self._known <= before:
            self._last_start = time.monotonic()
        return time.monotonic() > self._last_start + _QUIET_SECONDS


def _wait_for_missing_rank(launch: Launch) -> str:
    siblings = _Siblings(launch)
    while not siblings.one_is_missing():
        if launch.is_srun and (rank := SlurmStepFolder(launch).uninitialised_rank()) is not None:
            return f"rank {rank}"
        time.sleep(_POLL_SECONDS)
    return f"a rank on {os.uname().nodename}"


def _watch(rank_process: int, launch: Launch) -> None:
    missing = _wait_for_missing_rank(launch)
    message = f"meshdsl: {missing} has ended before joining the others, who wait for it\n"
    with suppress(OSError):
        os.write(2, message.encode())
    cancel_step(launch)
    os.kill(rank_process, signal.SIGKILL)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), Launch(*json.loads(sys.argv[2])))
