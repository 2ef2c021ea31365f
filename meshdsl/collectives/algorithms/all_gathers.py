"""The textbook all-gathers, on a team of k members in which member i starts with part i."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.algorithms.patterns import Moves


class Scheme(NamedTuple):
    steps: Callable[[int], int]
    """The number of steps that a team of k takes."""
    moves: Callable[[int, int], Moves]
    """A step's moves, from k and its index."""


def _ring(k: int, step: int) -> Moves:
    """Pass on to the next member what arrived last."""
    members = np.arange(k)
    return Moves.of_blocks(members, (members + 1) % k, (members - step) % k)


def _pairwise(k: int, step: int) -> Moves:
    """Send one's own part to each other member in turn."""
    members = np.arange(k)
    return Moves.of_blocks(members, (members + step + 1) % k, members)


def _direct(k: int, step: int) -> Moves:
    """Send one's own part to all the others at once."""
    sources, targets = np.nonzero(~np.eye(k, dtype=bool))
    return Moves.of_blocks(sources, targets, sources)


def _bruck(k: int, step: int) -> Moves:
    """Send all that one has to a member twice as far away as the last. The parts may wrap around."""
    members, distance = np.arange(k), 1 << step
    targets, ends = (members - distance) % k, members + min(distance, k - distance)
    wraps = ends > k
    return Moves.together(
        [
            Moves(members, targets, members, np.minimum(ends, k)),
            Moves(members[wraps], targets[wraps], np.zeros_like(ends[wraps]), ends[wraps] - k),
        ]
    )


RING = Scheme(lambda k: k - 1, _ring)
PAIRWISE = Scheme(lambda k: k - 1, _pairwise)
DIRECT = Scheme(lambda k: 1, _direct)
BRUCK = Scheme(lambda k: (k - 1).bit_length(), _bruck)
