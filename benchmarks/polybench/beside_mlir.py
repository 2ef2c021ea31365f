"""What each rank runs to time the kernels as NumPy loops beside their twins in MLIR."""

import sys

import numpy as np

import meshdsl as md
from benchmarks import programs
from benchmarks.comparison import Turns
from benchmarks.polybench.calls import PlacedCall, check, turns_for
from benchmarks.polybench.sizes import ALL_SIZES
from benchmarks.ranks import finish, join, judge
from tests.polybench.kernels import KERNELS, in_python, source

BAR = 1.1


def measure(name, mesh):
    args = KERNELS[name](ALL_SIZES[name], np.random.default_rng(0))
    traced, parsed = md.trace(in_python(name), *args), md.Program.parse(source(name)).specialize(*args)
    with md.plan(traced, mesh).compile() as from_python, md.plan(parsed, mesh).compile() as from_mlir:
        sides = PlacedCall(from_python, args), PlacedCall(from_mlir, args)
        count = turns_for(sum(side.seconds() for side in sides))
        check(name, sides[0].arrays(), sides[1].arrays())
        times = np.zeros((2, count))
        for turn in range(count):
            for side in (turn % 2, 1 - turn % 2):
                times[side, turn] = sides[side].seconds()
    turns = Turns(*times)
    return judge(name, f"{turns.describe('Python', 'MLIR')}, bar {BAR}×", turns.ratio <= BAR)


if __name__ == "__main__":
    mesh = programs.line_of(join().size)
    finish(*(measure(name, mesh) for name in sys.argv[1:] or ALL_SIZES))
