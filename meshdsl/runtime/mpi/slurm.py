"""End a Slurm step. Unlike `mpiexec`, `srun` by default lets the other tasks wait for one that has died."""

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress

from meshdsl.runtime.mpi.detect import Launch

_CANCEL_SECONDS = 30


def cancel_step(launch: Launch | None) -> None:
    if command := _cancellation(launch):
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, capture_output=True, timeout=_CANCEL_SECONDS, check=False)


def cancel_step_on_death(launch: Launch | None) -> Callable[[], object]:
    """Until the result is called. A small `sh` waits for it, or for its input to close."""
    if not (command := _cancellation(launch)):
        return lambda: None
    waiting = ["/bin/sh", "-c", 'read _ || exec "$@"', "meshdsl", *command]
    sentinel = subprocess.Popen(
        waiting, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
    )
    assert sentinel.stdin
    os.register_at_fork(after_in_child=sentinel.stdin.close)
    return lambda: sentinel.communicate(b"\n")


def _cancellation(launch: Launch | None) -> list[str] | None:
    job, step = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_STEP_ID")
    is_step = launch and launch.is_srun and job and step
    return ["scancel", "--signal=KILL", f"{job}.{step}"] if is_step else None
