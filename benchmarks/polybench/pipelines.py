"""What each rank runs to time the kernels with carried dependences on 2 ranks, beside 1."""

import sys
import time

import numpy as np
from mpi4py import MPI

import meshdsl as md
from benchmarks import programs
from benchmarks.comparison import Turns
from benchmarks.polybench.calls import PlacedCall, check
from benchmarks.polybench.sizes import PIPELINED_SIZES
from benchmarks.ranks import finish, join, judge
from meshdsl.runtime.mpi.world import world
from tests.polybench.kernels import KERNELS, source

LEAST_GAIN, MOST_ERROR = 1.6, 0.2
SECONDS_OF_TURNS, FEWEST_TURNS, MOST_TURNS = 3.0, 5, 31


def alone(call):
    """The first rank's seconds. A rank that spins could slow the one at work, so the other sleeps."""
    taken = call.seconds() if call else None
    done = world().Ibarrier()
    while not done.Test():
        time.sleep(0.001)
    return world().bcast(taken)


def measure(name):
    args = KERNELS[name](PIPELINED_SIZES[name], np.random.default_rng(0))
    program = md.Program.parse(source(name)).specialize(*args)
    on_one, on_all = (md.plan(program, programs.line_of(ranks)) for ranks in (1, world().size))
    with on_all.compile() as shared, on_one.compile(MPI.COMM_SELF) as whole:
        together, single = PlacedCall(shared, args), PlacedCall(whole, args)
        warming_up = together.seconds() + single.seconds()
        check(name, together.arrays(), single.arrays())
        count = world().bcast(int(np.clip(SECONDS_OF_TURNS / warming_up, FEWEST_TURNS, MOST_TURNS)))
        first = single if world().rank == 0 else None
        turns = Turns(*np.transpose([(alone(first), together.seconds()) for _ in range(count)]))
    predicted = on_one.cost.seconds / on_all.cost.seconds
    figures = f"{turns.describe('1 rank', f'{world().size} ranks')}, predicted {predicted:.2f}×"
    is_met = turns.ratio >= LEAST_GAIN and abs(predicted / turns.ratio - 1) <= MOST_ERROR
    return judge(name, f"{figures}; bars {LEAST_GAIN}× and ±{MOST_ERROR:.0%}", is_met)


if __name__ == "__main__":
    join()
    finish(*map(measure, sys.argv[1:] or PIPELINED_SIZES))
