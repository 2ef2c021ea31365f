"""Start a benchmark's ranks, and what those ranks share."""

import os
import subprocess
import sys
from pathlib import Path

from meshdsl.runtime.local.launcher import launch_command
from meshdsl.runtime.mpi.world import world

ROOT = Path(__file__).parent.parent
TIME_LIMIT = 300


def launch(ranks, module, *arguments):
    """Whether the module succeeds on this many local ranks."""
    prefix, environment = launch_command(ranks)
    environment.pop("OPENBLAS_CORETYPE", None)  # It would keep NumPy from its best code for this processor.
    return succeeds([*prefix, sys.executable, "-m", module, *map(str, arguments)], environment)


def succeeds(command, environment):
    limited = {**environment, "MPIEXEC_TIMEOUT": str(TIME_LIMIT)}  # The launcher then ends its own ranks.
    return (
        subprocess.run(command, env=limited, cwd=ROOT, timeout=TIME_LIMIT + 30, check=False).returncode == 0
    )


def own_core(rank):
    cores = sorted(os.sched_getaffinity(0))
    return cores[rank % len(cores)]


def join():
    """The communicator, with this rank bound to a core."""
    os.sched_setaffinity(0, {own_core(world().rank)})
    return world()


def say(line):
    if world().rank == 0:
        print(line, flush=True)


def judge(name, figures, met):
    say(f"{name:<28}{figures}  [{'met' if met else 'MISSED'}]")
    return met


def finish(*verdicts):
    world().Barrier()
    sys.exit(world().rank == 0 and not all(verdicts))
