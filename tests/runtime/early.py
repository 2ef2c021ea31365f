"""What each launched rank runs when rank 1 is to end early. The argument names the scenario.

Nothing is imported at the top, because the scenarios differ in what a rank has imported when it ends.
"""

import os
import signal
import subprocess
import sys
import time
from importlib import import_module

RANK = next(int(os.environ[key]) for key in ("PMIX_RANK", "PMI_RANK", "PMI_ID") if key in os.environ)


def add_one(comm=None):
    import numpy as np

    from meshdsl.runtime.executable import Executable
    from tests.runtime.jobs import increment

    with Executable(increment((0, 3, 8)), comm) as exe:
        u, step = exe.place(np.zeros((8, 2), np.int32), 1)
        exe(u, step)
        assert (u.gather() == 1).all()
    print("passed\n", end="", flush=True)


def after(*modules, end=lambda: None):
    for module in modules:
        import_module(module)
    end() if RANK == 1 else add_one()


def before_the_import():
    after()


def before_joining():
    after("meshdsl")


def by_an_exception():
    after("meshdsl", end=lambda: 1 / 0)


def after_joining():
    after("mpi4py.MPI", "meshdsl")


def by_finalizing():
    after("meshdsl", "mpi4py.MPI", end=lambda: sys.modules["mpi4py.MPI"].Finalize())


def by_a_signal():
    after("meshdsl", "mpi4py.MPI", end=lambda: os.kill(os.getpid(), signal.SIGKILL))


def after_a_split():
    import_module("meshdsl")
    comm = import_module("mpi4py.MPI").COMM_WORLD.Split(RANK // 2)
    if RANK == 0:
        add_one(comm)


def with_status_3():
    after("meshdsl", "mpi4py.MPI", end=lambda: sys.exit(3))


def without_threads():
    import_module("mpi4py").rc.thread_level = "serialized"
    add_one()
    after()


def while_the_launcher_lags():
    """Rank 0 ends the job while rank 1 is in `MPI_Finalize`, and the launcher sees both go at once."""
    abort, mpi = import_module("meshdsl.runtime.mpi.abort"), import_module("mpi4py.MPI")
    other = mpi.COMM_WORLD.bcast(os.getpid(), root=1)
    if RANK == 1:
        mpi.Finalize()
        return
    time.sleep(0.5)
    abort.report_failure(0, "rank 1 has ended")
    wake = f"sleep 0.3; kill -KILL {other}; sleep 0.3; kill -CONT {os.getppid()}"
    subprocess.Popen(["/bin/sh", "-c", wake], start_new_session=True)
    os.kill(os.getppid(), signal.SIGSTOP)
    os._exit(1)


def while_the_others_run_alone():
    """No fault. Nor is it one that a child of a rank imports meshdsl, and ends."""
    import_module("meshdsl")
    subprocess.run([sys.executable, "-c", "import meshdsl"], check=True, timeout=60)
    comm = import_module("mpi4py.MPI").COMM_WORLD.Split(RANK == 1)
    if RANK != 1:
        add_one(comm)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
