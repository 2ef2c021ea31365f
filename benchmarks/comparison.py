"""Time two calls in turns, so that a noisy machine slows both alike."""

import time
from typing import NamedTuple

import numpy as np

from benchmarks.ranks import judge
from meshdsl.report.text import seconds
from meshdsl.runtime.mpi.world import world


class Turns(NamedTuple):
    """Each turn's seconds on the slowest rank."""

    first: np.ndarray
    second: np.ndarray

    @property
    def ratio(self):
        return float(np.median(self.first / self.second))

    def describe(self, first, second):
        low, high = np.percentile(self.first / self.second, [25, 75])
        times = f"{first} {seconds(np.median(self.first))}, {second} {seconds(np.median(self.second))}"
        return f"{times}: {self.ratio:.2f}× (quartiles {low:.2f}–{high:.2f} of {len(self.first)} turns)"


def in_turns(first, second, turns, reset=lambda: None):
    """Both are called equally often, and take turns at going first. The first turn only warms them up.

    `reset` runs before each call, and isn't timed.
    """
    times = np.zeros((turns + 1, 2))
    for turn in range(turns + 1):
        for side in (turn % 2, 1 - turn % 2):
            reset()
            world().Barrier()
            began = time.perf_counter()
            (first, second)[side]()
            times[turn, side] = time.perf_counter() - began
    return Turns(*np.max(world().allgather(times[1:]), axis=0).T)


def compare(name, ours, peer_name, peer, *, turns, bar, reset=lambda: None):
    measured = in_turns(ours, peer, turns, reset)
    return judge(name, f"{measured.describe('meshdsl', peer_name)}, bar {bar}×", measured.ratio <= bar)
