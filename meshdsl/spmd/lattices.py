"""Lattices: the elements that strided slices and diagonals reach. Of a box, only those need to travel."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from meshdsl.graph.kernels import AccessMap, Subscript
from meshdsl.sharding.boxes import Box

_MOST_ORIGINS = 16
"""Each makes a piece of every box."""

Direction = tuple[tuple[int, int], ...]
"""Dimensions that advance together, each with its step. The first step is positive."""


class Lattice(NamedTuple):
    """The points that whole steps in the directions reach from the origins. A dimension has one direction."""

    directions: tuple[Direction, ...]
    origins: tuple[tuple[int, ...], ...]

    def within(self, box: Box) -> Iterator[Box]:
        """Its points in the box, as ascending ranges. Those of one direction are paired, not multiplied."""
        for origin in self.origins:
            spans = list(box)
            for direction in self.directions:
                turns = [_turns(box[dim], origin[dim], step) for dim, step in direction]
                first, end = max(each.start for each in turns), min(each.stop for each in turns)
                for dim, step in direction:
                    spans[dim] = range(origin[dim] + first * step, origin[dim] + end * step, step)
            if all(spans):
                yield tuple(range(min(x[0], x[-1]), max(x[0], x[-1]) + 1, abs(x.step)) for x in spans)

    def counts(self, points: Box) -> tuple[int, ...]:
        """How many there are in each direction, of points that `within` gave."""
        return tuple(len(points[direction[0][0]]) for direction in self.directions)

    def density(self, sizes: Sequence[int]) -> float:
        """About what share of a box with these sizes it takes, if it passes through the box's corners."""
        share = float(len(self.origins))
        for (_, step), *others in self.directions:
            share /= step * math.prod(max(sizes[dim], 1) for dim, _ in others)
        return min(share, 1.0)


def _turns(span: range, origin: int, step: int) -> range:
    """The numbers of steps that end in the span."""
    near, far = (span.start, span.stop - 1) if step > 0 else (span.stop - 1, span.start)
    return range(-((origin - near) // step), (far - origin) // step + 1)


@lru_cache(maxsize=1024)
def lattice_of(accesses: tuple[AccessMap, ...]) -> Lattice | None:
    """One that has all that the accesses reach, unless they may reach every element."""
    if not accesses or any(each.periodic or each.divisor != 1 for access in accesses for each in access):
        return None
    directions = _directions(list(zip(*accesses, strict=True)))
    origins: set[tuple[int, ...]] = set()
    for access in accesses:
        starts = [_starts(access, direction) for direction in directions]
        if math.prod(map(len, starts)) > _MOST_ORIGINS:
            return None
        for choice in product(*starts):
            origins.add(tuple(index for _, index in sorted(pair for each in choice for pair in each)))
    is_diagonal = any(len(direction) > 1 for direction in directions)
    is_full = not is_diagonal and len(origins) == math.prod(direction[0][1] for direction in directions)
    return None if is_full or len(origins) > _MOST_ORIGINS else Lattice(directions, tuple(sorted(origins)))


def _directions(dims: Sequence[Sequence[Subscript]]) -> tuple[Direction, ...]:
    """`dims` has each dimension's subscripts. Those that all follow a single loop advance together."""
    found: dict[object, list[tuple[int, int]]] = {}
    for dim, subscripts in enumerate(dims):
        scales = {scale for each in subscripts for _, scale in each.terms}
        if len(scales) == 1 and all(len(each.terms) == 1 and each.low == each.high for each in subscripts):
            found.setdefault(tuple(each.terms[0][0] for each in subscripts), []).append((dim, min(scales)))
        else:
            found[dim] = [(dim, math.gcd(*scales) or 1)]
    return tuple(
        tuple((dim, step if each[0][1] > 0 else -step) for dim, step in each) for each in found.values()
    )


def _starts(access: AccessMap, direction: Direction) -> list[list[tuple[int, int]]]:
    """Where the access's lines in this direction begin, with their first index below the step."""
    (leader, step), *others = direction
    offsets = range(access[leader].low, access[leader].high + 1)[: min(step, _MOST_ORIGINS + 1)]
    return [
        [(leader, offset % step), *((dim, access[dim].low - offset // step * own) for dim, own in others)]
        for offset in offsets
    ]
