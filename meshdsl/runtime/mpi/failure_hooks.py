"""End the job when one launched rank fails. Left alone, it and the others would wait for each other forever.

Importing meshdsl imports this module, so it defers its slow imports until a rank fails.
"""

import atexit
import faulthandler
import os
import sys
from types import TracebackType
from typing import Any, NoReturn

from meshdsl.runtime.mpi.abort import abort, report_failure
from meshdsl.runtime.mpi.detect import current_launch

_GRACE_SECONDS = 3.0
"""If all ranks fail alike they end in this time, and each prints its own error."""

_STANDARD_ERROR = 2

_plain_exit = sys.exit
status = 0
"""What this process is ending with, as far as that is known."""


def end_job_on_failure() -> None:
    """From now on, on an uncaught exception, or on `sys.exit` with a status other than 0."""
    if not faulthandler.is_enabled():  # MPICH's launcher may name the signal with which it killed the others.
        faulthandler.enable(_STANDARD_ERROR, all_threads=False)
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous(kind, error, trace)
        _note_status(1)
        if is_in_job():
            abort(f"uncaught {kind.__name__}")

    sys.excepthook = report
    if sys.exit is _plain_exit:
        sys.exit = _exit


class _Exit(SystemExit):
    """Python has no hook for an uncaught `SystemExit`. But it reads the code, with no frame left."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and value not in (None, 0) and sys._getframe().f_back is None:
            _note_status(value if isinstance(value, int) else 1)
            if is_in_job():
                _exit_within_grace_period()
        return value


def _exit(code: object = None, /) -> NoReturn:
    raise _Exit(code)


def _note_status(number: int) -> None:
    global status
    status = number % 256


def is_in_job() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return bool(mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1)


def _exit_within_grace_period() -> None:
    import ctypes
    import threading

    from mpi4py import MPI

    from meshdsl.runtime.mpi.slurm import cancel_step

    def force_exit(rank: int) -> None:
        report_failure(rank, f"it exited with status {status}")
        cancel_step(current_launch())
        os._exit(status)

    timer = threading.Timer(_GRACE_SECONDS, force_exit, [MPI.COMM_WORLD.rank])
    timer.daemon = True
    timer.start()
    # This waits for the other ranks. mpi4py would call it only after the timer's thread has gone.
    atexit.register(ctypes.CDLL(MPI.__file__).MPI_Finalize)
