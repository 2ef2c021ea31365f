"""Keep Open MPI 5's launcher from hanging when a job fails while some rank waits in `MPI_Finalize`.

That call waits in a PMIx fence. If all ranks are on one machine, and the launcher loses the connections of
ranks inside and outside the fence at the same moment, it deadlocks or crashes. So ranks stay out of the fence
while they can tell that others still run. And a rank that ends the job leaves its connection open, so that
the launcher never takes the fence for complete.
"""

import os
from contextlib import suppress

from meshdsl.runtime.mpi import procfs
from meshdsl.runtime.mpi.detect import current_launch, own_task

_OUTLIVE = 'n=0; while [ $((n += 1)) -le 300 ] && kill -0 "$1"; do sleep 0.1; done'
"""Waits for a process to end, but not for ever: a launcher's daemon may stay for further jobs."""


def is_fence_unsafe() -> bool:
    launch = current_launch()
    return bool(launch and launch.is_open_mpi and launch.size == launch.local_size)


def keep_connection_open() -> None:
    """Leave this rank's sockets to a process that the launcher doesn't kill, and that ends after it."""
    import subprocess

    launch = current_launch()
    if not launch or not is_fence_unsafe():
        return
    launcher = procfs.parent(own_task(launch) or os.getpid())
    with suppress(OSError):
        subprocess.Popen(
            ["/bin/sh", "-c", _OUTLIVE, "meshdsl", str(launcher)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
            pass_fds=procfs.own_sockets(),
            start_new_session=True,
        )
