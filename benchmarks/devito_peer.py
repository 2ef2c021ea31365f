"""Devito as a peer. It runs as an MPI job of its own, on the ranks' cores, while they sleep on a socket."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from multiprocessing.connection import Listener
from pathlib import Path

import numpy as np

from benchmarks.comparison import Turns, in_turns
from benchmarks.ranks import ROOT, TIME_LIMIT, judge
from meshdsl.runtime.local.launcher import launch_command
from meshdsl.runtime.mpi.abort import abort
from meshdsl.runtime.mpi.world import world

DEVITO = ROOT / ".venv-devito/bin"


class DevitoPeer:
    """A stencil of `devito_stencils.py`, on this rank's slab of each array. All ranks use it together."""

    def __init__(self, name, shape, sweeps, slabs):
        if not DEVITO.exists():
            sys.exit("This benchmark needs Devito. `make bench` installs it.")
        comm, self._cleanup, self._seconds = world(), ExitStack(), []
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        with Listener(str(folder / "socket")) as listener:
            addresses = comm.gather(listener.address)
            if comm.rank == 0:
                job = self._cleanup.enter_context(launch(addresses))
                threading.Thread(target=lambda: job.wait() and abort("Devito failed"), daemon=True).start()
            self._channel = self._cleanup.enter_context(listener.accept())
        self._channel.send((min(os.sched_getaffinity(0)), name, shape, sweeps, slabs))

    def __call__(self):
        self._channel.send("run")
        self._seconds.append(self._channel.recv())

    def compare(self, name, ours, *, turns, bar):
        """Devito's side is timed in its own processes, so that waking them costs it nothing."""
        our_seconds = in_turns(ours, self, turns).first
        measured = Turns(our_seconds, np.max(world().allgather(self._seconds[-turns:]), axis=0))
        return judge(name, f"{measured.describe('meshdsl', 'Devito')}, bar {bar}×", measured.ratio <= bar)

    def finish(self):
        """Gives this rank's slab of the first array."""
        with self._cleanup:
            self._channel.send("result")
            return self._channel.recv()


def launch(addresses):
    (_, *options), environment = launch_command(len(addresses))
    fresh = {
        key: value
        for key, value in environment.items()
        if not key.startswith(("OMPI", "OPAL", "PMIX", "PRTE"))
    }
    fresh |= {"PATH": f"{DEVITO}{os.pathsep}{fresh['PATH']}", "MPIEXEC_TIMEOUT": str(TIME_LIMIT)}
    command = [
        DEVITO / "mpiexec",
        *options,
        DEVITO / "python",
        "-P",
        ROOT / "benchmarks/devito_stencils.py",
        *addresses,
    ]
    return subprocess.Popen(command, env=fresh, cwd=ROOT, stdin=subprocess.DEVNULL)
