"""JAX as a peer. It runs in a process of its own, on the ranks' cores, while the ranks sleep on a socket."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from multiprocessing.connection import Client, Listener
from pathlib import Path

import numpy as np

from benchmarks.comparison import Turns, in_turns
from benchmarks.ranks import ROOT, judge
from meshdsl.runtime.mpi.world import world


class JaxPeer:
    """A function of `jax_programs.py` on `args`, each with a mesh axis or `None` for each dimension.

    All ranks must make it, call it and close it together.
    """

    def __init__(self, function, args, shardings):
        if not importlib.util.find_spec("jax"):
            sys.exit("This benchmark needs JAX. Install it with `pip install '.[bench]'`.")
        comm, self._cleanup, self.seconds = world(), ExitStack(), []
        cores = set().union(*comm.allgather(os.sched_getaffinity(0)))
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        with Listener(str(folder / "socket")) as listener:
            addresses = comm.gather(listener.address)
            if comm.rank == 0:
                command = [sys.executable, "-m", "benchmarks.jax_peer", ",".join(map(str, cores)), *addresses]
                self._cleanup.enter_context(subprocess.Popen(command, cwd=ROOT))
            self._channel = self._cleanup.enter_context(listener.accept())
        if comm.rank == 0:
            self._channel.send((function, args, shardings))
        self.name, self.first_results = self._channel.recv()

    def __call__(self):
        self._channel.send("run")
        self.seconds.append(self._channel.recv())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def compare(self, name, ours, *, turns, bar):
        """JAX's side is timed in its own process, so that waking it costs it nothing."""
        measured = Turns(in_turns(ours, self, turns).first, np.array(self.seconds[-turns:]))
        return judge(name, f"{measured.describe('meshdsl', self.name)}, bar {bar}×", measured.ratio <= bar)


def serve(cores, addresses):
    channels = [Client(address) for address in addresses]
    os.sched_setaffinity(0, cores)
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={len(addresses)}"
    from benchmarks.jax_programs import fastest_way

    name, run, first_results = fastest_way(*channels[0].recv())
    for rank, channel in enumerate(channels):
        channel.send((name, first_results if rank == 0 else None))
    try:
        while all(channel.recv() for channel in channels):
            seconds = run()
            for channel in channels:
                channel.send(seconds)
    except EOFError:
        return


if __name__ == "__main__":
    serve(set(map(int, sys.argv[1].split(","))), sys.argv[2:])
