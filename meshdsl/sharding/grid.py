"""Ranks arranged along named axes."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from meshdsl.support.element_types import Integers

Axes = tuple[str, ...]
"""Mesh axes that act as one, the major axis first."""


class Grid:
    """`ranks[position]` is the rank at a position, which has one coordinate for each axis."""

    def __init__(self, axes: Mapping[str, int], ranks: Integers) -> None:
        self.axes = dict(axes)
        self.shape = tuple(axes.values())
        self.size = math.prod(self.shape)
        self.ranks = ranks.reshape(self.shape)
        self.ranks.flags.writeable = False
        positions = np.indices(self.shape).reshape(len(self.shape), self.size)
        self._coordinates = dict(zip(axes, positions[:, np.argsort(ranks, axis=None)], strict=True))

    @cached_property
    def geometry(self) -> "Grid":
        """Only the axes and the ranks, as a key for caches. A mesh would compare its whole topology."""
        return Grid(self.axes, self.ranks)

    def extent(self, axes: Axes) -> int:
        return math.prod(self.axes[axis] for axis in axes)

    def positions(self, axes: Axes) -> Integers:
        """Each rank's position along these axes."""
        position = np.zeros(self.size, dtype=np.int64)
        for axis in axes:
            position = position * self.axes[axis] + self._coordinates[axis]
        return position

    def groups(self, axes: Axes) -> Integers:
        """One row for each set of ranks that differ only along these axes, ordered by position."""
        others = tuple(axis for axis in self.axes if axis not in axes)
        return np.argsort(self.positions(others + axes)).reshape(-1, self.extent(axes))
