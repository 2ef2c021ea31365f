"""The index arithmetic of block-cyclic layouts, which deal a dimension's blocks to positions round robin.

A position stores its blocks densely and in order, as in ScaLAPACK. That numbers its *local* indices from 0.
A *dealt coordinate* is a local index plus the position's `origin`, so each position has one range of them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, product
from typing import Any, TypeAlias, overload

import numpy as np

from meshdsl.sharding.grid import Axes
from meshdsl.support.element_types import Integers

LARGEST_BLOCK = 2**31


@dataclass(frozen=True)
class Dealing:
    """How one dimension or loop is dealt. Its arithmetic works on integers, arrays and scalar expressions."""

    axes: Axes
    positions: int
    block: int
    shift: int = 0
    """An index goes where a tensor's element `index + shift` does. Only loops and fetched copies have one."""

    @property
    def cycle(self) -> int:
        return self.block * self.positions

    def shifted(self, by: int) -> "Dealing":
        return replace(self, shift=self.shift + by)

    def owner(self, index: Any) -> Any:
        """The position that has an index."""
        return (index + self.shift) // self.block % self.positions

    def local(self, index: Any) -> Any:
        """An index as its owner numbers it."""
        moved = index + self.shift
        return moved // self.cycle * self.block + moved % self.block

    def natural(self, local: Any, position: Any) -> Any:
        """The index that a position's local index stands for."""
        return local // self.block * (self.cycle - self.block) + local + position * self.block - self.shift

    def local_bound(self, index: Any, position: Any, clip: Callable[[Any, int, int], Any] = np.clip) -> Any:
        """A position's first local index that stands for this index or a later one, as NUMROC gives it."""
        moved = index + self.shift
        within_block = clip(moved % self.cycle - position * self.block, 0, self.block)
        return moved // self.cycle * self.block + within_block

    def origin(self, position: Any) -> Any:
        """The dealt coordinate of a position's local index 0. It is the same for every extent."""
        return position * (2**61 // self.positions)

    def coordinate(self, index: Any) -> Any:
        return self.origin(self.owner(index)) + self.local(index)

    def position_at(self, coordinate: Any) -> Any:
        return (coordinate + self.origin(1) // 2) // self.origin(1)

    def pieces(self, begin: Any, end: Any, positions: Integers) -> tuple[Integers, Integers]:
        """The dealt coordinates at which these positions' parts of `range(begin, end)` start and stop."""
        origins = self.origin(positions)
        return origins + self.local_bound(begin, positions), origins + self.local_bound(end, positions)

    def indices(self, coordinates: range) -> "CyclicRange":
        origin = self.origin(position := self.position_at(coordinates.start))
        return CyclicRange(self, position, range(coordinates.start - origin, coordinates.stop - origin))


Order: TypeAlias = tuple[Dealing | None, ...]
"""How each dimension of some boxes is dealt. It is empty for the natural order, in which none is."""


def order_of(dealings: Sequence[Dealing | None]) -> Order:
    return tuple(dealings) if any(dealings) else ()


@dataclass(frozen=True)
class CyclicRange(Sequence[int]):
    """The indices that a rank has of a cyclic dimension, in ascending order."""

    dealing: Dealing
    position: int
    local: range

    @property
    def hull(self) -> range:
        return range(self[0], self[-1] + 1) if self.local else range(0)

    @property
    def blocks(self) -> Iterator[range]:
        """Its runs of consecutive indices."""
        return _blocks(self.dealing, self.position, self.hull)

    def __len__(self) -> int:
        return len(self.local)

    @overload
    def __getitem__(self, at: int) -> int: ...
    @overload
    def __getitem__(self, at: slice) -> list[int]: ...
    def __getitem__(self, at: int | slice) -> int | list[int]:
        if isinstance(at, slice):
            return [self.dealing.natural(each, self.position) for each in self.local[at]]
        return int(self.dealing.natural(self.local[at], self.position))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Integers:
        return np.asarray(
            self.dealing.natural(np.arange(self.local.start, self.local.stop), self.position), dtype
        )

    def __repr__(self) -> str:
        hull, dealing = self.hull, self.dealing
        return f"CyclicRange({hull.start}, {hull.stop}, block={dealing.block}, every={dealing.cycle})"


Runs: TypeAlias = tuple[range, ...]
"""Evenly spaced runs. Each dimension has two ranges: where its runs start, and the offsets within one."""


def shared_runs(
    box: Sequence[range], order: Order, other: Sequence[range], other_order: Order
) -> list[tuple[Runs, Runs]]:
    """The elements that two boxes have in common, in the coordinates of each.

    The pattern repeats, so the length of the list doesn't grow with the number of blocks.
    """
    natural = (None,) * len(box)
    dims = map(_shared, box, order or natural, other, other_order or natural)
    return [
        (tuple(chain(*(ours for ours, _ in choice))), tuple(chain(*(theirs for _, theirs in choice))))
        for choice in product(*dims)
    ]


def shared_count(span: range, dealing: Dealing | None, other: range, other_dealing: Dealing | None) -> int:
    return sum(len(starts) * len(run) for (starts, run), _ in _shared(span, dealing, other, other_dealing))


@lru_cache(maxsize=4096)
def _shared(
    span: range, dealing: Dealing | None, other: range, other_dealing: Dealing | None
) -> list[tuple[Runs, Runs]]:
    if dealing == other_dealing:
        common = _common(span, other)
        return [((common[:1], range(len(common))),) * 2] if common else []
    sides = [(span, dealing), (other, other_dealing)]
    hull = _common(*(own.indices(x).hull if own else x for x, own in sides))
    dealt = sorted((own.indices(x) for x, own in sides if own), key=lambda each: -each.dealing.cycle)
    return [
        ((_coordinates(starts, dealing), range(length)), (_coordinates(starts, other_dealing), range(length)))
        for starts, length in _natural_runs(dealt, hull)
    ]


def _natural_runs(dealt: Sequence[CyclicRange], hull: range) -> Iterator[tuple[range, int]]:
    """The starts and the length of the runs in the hull that all have. The longest cycle comes first."""
    if not hull:
        return
    first, *others = dealt
    dealing, period = first.dealing, math.lcm(*(each.dealing.cycle for each in dealt))
    if others and len(hull) < period * dealing.block // others[0].dealing.cycle:
        # Few long blocks, each of which holds many cycles of the other side.
        for block in _blocks(dealing, first.position, hull):
            yield from _natural_runs(others, block)
        return

    def runs(window: range) -> Iterator[range]:
        for block in _blocks(dealing, first.position, window):
            yield from _blocks(others[0].dealing, others[0].position, block) if others else [block]

    anchor = hull.start + (dealing.natural(0, first.position) - hull.start) % dealing.cycle
    yield from ((run[:1], len(run)) for run in runs(range(hull.start, min(anchor, hull.stop))))
    for run in runs(range(anchor, min(anchor + period, hull.stop))):
        yield (starts := range(run.start, hull.stop - len(run) + 1, period)), len(run)
        if last := range(starts[-1] + period, hull.stop):
            yield last[:1], len(last)


def _blocks(dealing: Dealing, position: int, window: range) -> Iterator[range]:
    first = window.start - (window.start - dealing.natural(0, position)) % dealing.cycle
    whole = (range(start, start + dealing.block) for start in range(first, window.stop, dealing.cycle))
    return filter(None, (_common(each, window) for each in whole))


def _coordinates(starts: range, dealing: Dealing | None) -> range:
    if not dealing:
        return starts
    first, *second = map(dealing.coordinate, starts[:2])
    step = second[0] - first if second else 1
    return range(first, first + len(starts) * step, step)


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
