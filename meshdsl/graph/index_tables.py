"""Integer arrays that are known while planning, and the segments into which sorted ones cut a dimension."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meshdsl.support.element_types import Array, Integers


@dataclass(frozen=True, eq=False)
class IndexTable:
    name: str
    data: Array
    """It is not empty."""

    @cached_property
    def values(self) -> range:
        return range(int(self.data.min()), int(self.data.max()) + 1)

    @cached_property
    def is_sorted(self) -> bool:
        return self.data.ndim == 1 and bool((self.data[:-1] <= self.data[1:]).all())


class TableEntry(NamedTuple):
    """`table[i + shift]`, for the iteration `i` of some loop."""

    table: IndexTable
    shift: int

    def at(self, iterations: Integers) -> Integers:
        """Iterations beyond the table get its nearest entry."""
        return np.asarray(self.table.data.take(iterations + self.shift, mode="clip"), np.int64)


@dataclass(frozen=True)
class Segments:
    """The range of indices from `start` up to `stop` for each iteration, as for the rows of a CSR matrix.

    Neither end ever decreases, so a range of iterations covers one range of indices.
    """

    start: TableEntry
    stop: TableEntry

    def lengths(self, span: range) -> Integers:
        iterations = np.arange(span.start, span.stop)
        return np.asarray(np.maximum(self.stop.at(iterations) - self.start.at(iterations), 0))

    def are_disjoint(self, span: range) -> bool:
        if self.stop == (self.start.table, self.start.shift + 1):
            return True
        later = np.arange(span.start + 1, span.stop)
        return bool((self.stop.at(later - 1) <= self.start.at(later)).all())
