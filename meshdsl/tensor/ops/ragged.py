"""Ops on segments of a dimension, such as the rows of a CSR matrix.

`offsets` is a sorted constant from 0 up. Segment `i` has the entries `offsets[i]:offsets[i + 1]`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from meshdsl.scalar.expressions import Scalar, as_index, compare, select
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import read
from meshdsl.tensor.imperative import StatementBuilder, imperative
from meshdsl.tensor.ir import EmptyOp, Shape, Value
from meshdsl.tensor.ops.scalars import arithmetic, literal

Term = Callable[[Scalar, Scalar, Sequence[Scalar]], Scalar]
"""It takes a segment, an entry of that, and the subscripts of the further dimensions."""


def segment_sums(offsets: Value, further: Shape, dtype: DType, term: Term) -> Value:
    """For each segment, the sum of its terms in order."""
    shape = (offsets.size - 1, *further)
    if further:
        return scattered_sums(offsets, shape, dtype, term, lambda segment, _: [segment])
    with imperative([EmptyOp(shape, dtype)]) as nest, nest.loop(0, shape[0], "segment") as segment:
        total = nest.allocate((), nest.buffers[0].element)
        nest.store(total, (), literal(0, dtype))
        with _entries(nest, offsets, segment) as entry:
            nest.store(total, (), arithmetic("add", dtype, nest.load(total, ()), term(segment, entry, ())))
        nest.store(nest.buffers[0], [segment], nest.load(total, ()))
    return nest.results[0]


def scattered_sums(
    offsets: Value,
    shape: Shape,
    dtype: DType,
    term: Term,
    target: Callable[[Scalar, Scalar], Sequence[Scalar]],
) -> Value:
    """Adds each term to a tensor of zeros. `target` gives the first subscripts of an entry's term."""
    with (
        imperative([generate(shape, dtype, literal(0, dtype))]) as nest,
        nest.loop(0, offsets.size - 1, "segment") as segment,
        _entries(nest, offsets, segment) as entry,
        nest.loops(shape[len(first := target(segment, entry)) :]) as further,
    ):
        (totals,), at = nest.buffers, [*first, *further]
        nest.store(totals, at, arithmetic("add", dtype, nest.load(totals, at), term(segment, entry, further)))
    return nest.results[0]


def segment_reduce(offsets: Value, source: Value, combine: Callable[[Scalar, Scalar], Scalar]) -> Value:
    """Folds each segment of the first dimension, from its first entry on. An empty segment gives 0."""
    shape = (offsets.size - 1, *source.shape[1:])
    with (
        imperative([generate(shape, source.dtype, literal(0, source.dtype))]) as nest,
        nest.loop(0, shape[0], "segment") as segment,
        _entries(nest, offsets, segment) as entry,
        nest.loops(shape[1:]) as further,
    ):
        (totals,), at, term = nest.buffers, [segment, *further], read(source, [entry, *further])
        is_first = compare("eq", entry, as_index(read(offsets, [segment])))
        nest.store(totals, at, select(is_first, term, combine(nest.load(totals, at), term)))
    return nest.results[0]


def by_segments(offsets: Value, shape: Shape, dtype: DType, element: Term) -> Value:
    """A tensor whose first dimension the segments cover."""
    with (
        imperative([EmptyOp(shape, dtype)]) as nest,
        nest.loop(0, offsets.size - 1, "segment") as segment,
        _entries(nest, offsets, segment) as entry,
        nest.loops(shape[1:]) as further,
    ):
        nest.store(nest.buffers[0], [entry, *further], element(segment, entry, further))
    return nest.results[0]


@contextmanager
def _entries(nest: StatementBuilder, offsets: Value, segment: Scalar) -> Iterator[Scalar]:
    start, stop = (as_index(read(offsets, [at])) for at in (segment, segment + 1))
    with nest.loop(start, stop, "entry") as entry:
        yield entry
