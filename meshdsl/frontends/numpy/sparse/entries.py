"""Arithmetic on the entries of a sparse matrix: a constant pattern, and traced values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, cast, lift, wrap_value
from meshdsl.frontends.numpy.library.creation import full
from meshdsl.frontends.numpy.recording import current
from meshdsl.frontends.numpy.sparse.patterns import CompressedPattern, Order
from meshdsl.scalar.expressions import Scalar, as_index, compare, select
from meshdsl.support.element_types import Array
from meshdsl.support.sparse import narrowed
from meshdsl.support.weights import have_equal_bits
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import read
from meshdsl.tensor.ir import ConstantOp, Value
from meshdsl.tensor.ops import ragged
from meshdsl.tensor.ops.scalars import arithmetic, literal


def constant_array(array: Array, name: str) -> Traced:
    """One constant serves all arrays with these contents, as SciPy makes new ones for `A.T` and the like."""
    for known in current().constants.values():
        if isinstance(known, ConstantOp) and have_equal_bits(known.data, array):
            return wrap_value(known)
    lifted: Traced = lift(array)
    lifted.storage.current.name = name
    return lifted


@dataclass(frozen=True, eq=False)
class Entries:
    name: str
    """The constants of its pattern are named after it."""
    pattern: CompressedPattern
    values: Any
    present: Any = None
    """A mask, once SciPy would have dropped zeros. A dropped entry stays 0, even times an infinity."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def _derived_name(self) -> str:
        return f"{self.name.removesuffix('.derived')}.derived"

    def transposed(self) -> "Entries":
        return replace(self, pattern=self.pattern.transposed())

    def mapped(self, function: Callable[[Any], Any]) -> "Entries":
        return replace(self, values=_masked(self.present, function(self.values)))

    def pruned(self) -> "Entries":
        return replace(self, present=self.values != 0)

    def product(self, dense: Traced, dtype: DType) -> Any:
        """With a vector or a matrix on its right."""
        shape = (self.shape[0], *dense.shape[1:])
        if not (self.pattern.size and dense.size):
            return full(shape, 0, dtype)
        entries, dense = self.mapped(lambda values: cast(values, dtype)), cast(dense, dtype)
        if self.pattern.is_diagonal:
            column = (..., *[None] * (dense.ndim - 1))
            terms = entries.values[column] * dense + dtype.type(0)
            return terms if self.present is None else _or_zero(self.present[column], terms)
        # An entry takes a whole row of the dense matrix, which should then lie together.
        source = (dense if dense.ndim == 1 or dense.element_strides[1] == 1 else dense.copy()).value()
        values, present = entries.values.value(), self.present is not None and self.present.value()
        locate = self._locator()

        def term(segment: Scalar, entry: Scalar, further: Sequence[Scalar]) -> Scalar:
            factor = read(source, [locate(segment, entry)[1], *further])
            new = arithmetic("multiply", dtype, read(values, [entry]), factor)
            return select(read(present, [entry]), new, literal(0, dtype)) if present else new

        return self._row_sums(shape, dtype, term)

    def row_sums(self, dtype: DType) -> Any:
        values = cast(self.values, dtype).value()
        return self._row_sums(self.shape[:1], dtype, lambda _, entry, __: read(values, [entry]))

    def _row_sums(self, shape: tuple[int, ...], dtype: DType, term: ragged.Term) -> Any:
        if not self.pattern.size:
            return full(shape, 0, dtype)
        if self.pattern.major == 0:
            return wrap_value(ragged.segment_sums(self._offsets(), shape[1:], dtype, term))
        locate = self._locator()
        return wrap_value(
            ragged.scattered_sums(self._offsets(), shape, dtype, term, lambda *at: locate(*at)[:1])
        )

    def diagonal(self, offset: int) -> Any:
        if self.pattern.major == 1:
            return self.transposed().diagonal(-offset)
        values, dtype, locate = self.values.value(), self.values.dtype, self._locator()

        def term(segment: Scalar, entry: Scalar, _: Sequence[Scalar]) -> Scalar:
            row, column = locate(segment, entry)
            return select(compare("eq", column, row + offset), read(values, [entry]), literal(0, dtype))

        rows = slice(max(-offset, 0), max(self.shape[1] - offset, 0))
        totals = self._row_sums(self.shape[:1], dtype, term)
        return totals if range(self.shape[0])[rows] == range(self.shape[0]) else totals[rows].copy()

    def dense(self) -> Any:
        values, dtype = self.values.value(), self.values.dtype
        if not self.pattern.size:
            return full(self.shape, 0, dtype)
        return wrap_value(
            ragged.scattered_sums(
                self._offsets(),
                self.shape,
                dtype,
                lambda _, entry, __: read(values, [entry]),
                self._locator(),
            )
        )

    def picked_from(self, dense: Traced) -> Any:
        """For each entry, the element at its place of an array that is broadcast to the matrix."""
        if not self.pattern.size:
            return full(0, 0, dense.dtype)
        source, locate = lift(np.broadcast_to(dense, self.shape)).value(), self._locator()
        return wrap_value(
            ragged.by_segments(
                self._offsets(),
                (self.pattern.size,),
                dense.dtype,
                lambda segment, entry, _: read(source, locate(segment, entry)),
            )
        )

    def with_rows_scaled(self, diagonal: "Entries") -> "Entries":
        """The product with a diagonal matrix on its left."""
        scaled = self.mapped(lambda values: self.picked_from(diagonal.values[:, None]) * values)
        if diagonal.present is None:
            return scaled
        return replace(scaled, values=_or_zero(self.picked_from(diagonal.present[:, None]), scaled.values))

    def times(self, right: "Entries") -> "Entries":
        """The product of two that are compressed by rows."""
        pattern, *orders = self.pattern.times(right.pattern)
        ours, theirs = (x.reordered(pattern, order) for x, order in zip((self, right), orders, strict=True))
        terms = ours.mapped(lambda values: values * theirs.values).values
        return Entries(self._derived_name, pattern, _masked(theirs.present, terms)).canonical()

    def reordered(self, pattern: CompressedPattern, order: Order) -> "Entries":
        if order is None:
            return replace(self, name=self._derived_name, pattern=pattern)
        places = constant_array(order, f"{self.name}.order")
        return Entries(
            self._derived_name, pattern, self.values[places], _unless_none(self.present, lambda x: x[places])
        )

    def along(self, major: int) -> "Entries":
        """Compressed along this dimension."""
        return self if self.pattern.major == major else self.reordered(*self.pattern.flipped())

    def canonical(self) -> "Entries":
        """With sorted segments, and the sum of each place's duplicates."""
        keys, entries = self.pattern.keys, self
        if (keys[:-1] > keys[1:]).any():
            order = np.argsort(keys, kind="stable")
            keys = keys[order]
            entries = self.reordered(self.pattern.with_keys(keys), order)
        if len(firsts := np.flatnonzero(np.diff(keys, prepend=-1))) == len(keys):
            return entries

        def summed(array: Any) -> Any:
            return np.add.reduceat(array, firsts, dtype=array.dtype)

        pattern = self.pattern.with_keys(keys[firsts])
        return Entries(
            self._derived_name, pattern, summed(entries.values), _unless_none(entries.present, summed)
        )

    def combined(self, other: "Entries", ufunc: np.ufunc) -> "Entries":
        """An elementwise op on the places at which either has an entry."""
        ours, theirs = self.canonical(), other.along(self.pattern.major).canonical()
        if ours.pattern.equals(theirs.pattern):
            return Entries(self._derived_name, ours.pattern, ufunc(ours.values, theirs.values))
        keys = np.union1d(ours.pattern.keys, theirs.pattern.keys)
        values = ufunc(ours._values_at(keys), theirs._values_at(keys))
        return Entries(self._derived_name, ours.pattern.with_keys(keys), values)

    def _values_at(self, keys: Array) -> Any:
        """At some sorted places, among which are all its own."""
        if self.pattern.size in (0, len(keys)):
            return self.values if self.pattern.size else full(len(keys), 0, self.values.dtype)
        own = self.pattern.keys
        nearest = np.searchsorted(own, keys).clip(max=len(own) - 1)
        return _or_zero(own[nearest] == keys, self.values[constant_array(nearest, f"{self.name}.order")])

    def _offsets(self) -> Value:
        return constant_array(self.pattern.indptr, f"{self.name}.indptr").value()

    def _locator(self) -> Callable[[Scalar, Scalar], list[Scalar]]:
        """From a segment and an entry to the row and the column."""
        indices = constant_array(self.pattern.indices, f"{self.name}.indices").value()
        step = -1 if self.pattern.major else 1
        return lambda segment, entry: [segment, as_index(read(indices, [entry]))][::step]


def picked(sources: Sequence[Entries], pattern: CompressedPattern, places: Array) -> Entries:
    """Those at some places among the entries of all sources."""
    joined = sources[0]
    if len(sources) > 1:
        masks = [np.ones(x.pattern.size, bool) if x.present is None else x.present for x in sources]
        present = None if all(each.present is None for each in sources) else np.concatenate(masks)
        joined = replace(joined, values=np.concatenate([each.values for each in sources]), present=present)
    return joined.reordered(pattern, narrowed(places, 2 * len(joined.values)))


def _or_zero(condition: Any, values: Any) -> Any:
    return np.where(condition, values, values.dtype.type(0))


def _masked(present: Any, values: Any) -> Any:
    return values if present is None else _or_zero(present, values)


def _unless_none(array: Any, function: Callable[[Any], Any]) -> Any:
    return None if array is None else function(array)
