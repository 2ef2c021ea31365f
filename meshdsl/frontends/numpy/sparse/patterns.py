"""A sparse matrix's pattern, compressed by rows or by columns, and the patterns that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from meshdsl.support.element_types import Array
from meshdsl.support.sparse import SparsePattern, narrowed
from meshdsl.support.weights import have_equal_bits

Order = Array | None
"""For each entry of a new pattern, its position in the old one. None if that is the same."""


@dataclass(frozen=True, eq=False)
class CompressedPattern:
    """As in CSR or CSC. A segment is a row or a column, and may be unsorted and have duplicates."""

    shape: tuple[int, int]
    major: int
    """The dimension that has a segment for each index."""
    indptr: Array
    indices: Array

    @classmethod
    def of(cls, stored: SparsePattern) -> tuple["CompressedPattern", Order]:
        if stored.format == "coo":
            return cls._of_coordinates(stored.shape, 0, *stored.arrays)
        return cls(stored.shape, int(stored.format == "csc"), *stored.arrays), None

    @classmethod
    def _of_coordinates(
        cls, shape: tuple[int, int], major: int, majors: Array, minors: Array
    ) -> tuple["CompressedPattern", Order]:
        """By a stable counting sort, which is what SciPy's transposition is."""
        from scipy.sparse import csc_array

        count = len(majors)
        column = csc_array((narrowed(np.arange(count), count), majors, [0, count]), shape=(shape[major], 1))
        rows, largest = column.tocsr(), max(*shape, count)
        order = None if (majors[:-1] <= majors[1:]).all() else rows.data
        indices = minors if order is None else minors[order]
        return cls(shape, major, narrowed(rows.indptr, largest), narrowed(indices, largest)), order

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def majors(self) -> Array:
        """The segment of each entry."""
        return np.repeat(np.arange(self.shape[self.major], dtype=self.indices.dtype), np.diff(self.indptr))

    @property
    def keys(self) -> Array:
        """A number for each entry's place, which rises from one place to the next."""
        return np.asarray(self.majors * np.int64(self.shape[1 - self.major]) + self.indices)

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether it is square, with one entry at each place of the diagonal and no other."""
        if not self.size == self.shape[0] == self.shape[1]:
            return False
        every = np.arange(self.size + 1)
        return np.array_equal(self.indptr, every) and np.array_equal(self.indices, every[:-1])

    def transposed(self) -> "CompressedPattern":
        return replace(self, shape=self.shape[::-1], major=1 - self.major)

    def flipped(self) -> tuple["CompressedPattern", Order]:
        """Compressed along the other dimension, and so sorted within each segment."""
        return self._of_coordinates(self.shape, 1 - self.major, self.indices, self.majors)

    def with_keys(self, keys: Array) -> "CompressedPattern":
        """The pattern with entries at these places, which are sorted."""
        majors, minors = np.divmod(keys, max(self.shape[1 - self.major], 1))
        return self._of_coordinates(self.shape, self.major, majors, minors)[0]

    def terms_with(self, right: "CompressedPattern") -> Array:
        """For each entry, how many of `right` it is multiplied by in a product. Both are by rows."""
        return np.asarray(np.diff(right.indptr)[self.indices], np.int64)

    def times(self, right: "CompressedPattern") -> tuple["CompressedPattern", Array, Array]:
        """A sorted pattern with an entry for each term of the product, and the positions of its factors."""
        counts = self.terms_with(right)
        ours = np.repeat(np.arange(self.size), counts)
        theirs = np.arange(len(ours)) + (right.indptr[self.indices + 1] - counts.cumsum())[ours]
        keys = self.majors[ours] * np.int64(right.shape[1]) + right.indices[theirs]
        order = np.argsort(keys, kind="stable")
        pattern = replace(self, shape=(self.shape[0], right.shape[1])).with_keys(keys[order])
        return pattern, narrowed(ours[order], self.size), narrowed(theirs[order], right.size)

    def equals(self, other: "CompressedPattern") -> bool:
        return (
            (self.shape, self.major) == (other.shape, other.major)
            and have_equal_bits(self.indptr, other.indptr)
            and have_equal_bits(self.indices, other.indices)
        )
