"""Searches in sorted rows, by bisection. Each round is one look-up, so the table may be split too."""

from collections.abc import Callable, Sequence

import numpy as np

from meshdsl.scalar.expressions import Scalar, constant
from meshdsl.tensor import builder
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import BOOL, INT, kind
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.creation import element
from meshdsl.tensor.ops.movement import gather, reshape
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.scalars import clamped, literal, to_index
from meshdsl.tensor.ops.sort import ascending, sort

MOST_COMPARISONS = 64
"""In a table up to this long, comparing with every entry is quicker than bisecting."""
_MANY_SEARCHES = 8
"""For each entry of a table. Sorting it is then the lesser part of the work."""

Precedes = Callable[[Number, Number], Number]
"""Whether an entry of a table comes before a wanted value."""


def before_equals(entry: Number, wanted: Number) -> Number:
    """NaN sorts last."""
    return (entry < wanted) | (wanted.is_nan() & ~entry.is_nan())


def after_equals(entry: Number, wanted: Number) -> Number:
    return (entry <= wanted) | wanted.is_nan()


def search_sorted(table: Value, wanted: Value, precedes: Precedes) -> Value:
    """How many entries precede each wanted value. The table's leading dimensions, if any, are theirs too."""
    length, shape, at = table.shape[-1], wanted.shape, variables(len(wanted.shape) + 1)
    count: Value = generate(shape, INT, literal(0, INT))
    if length <= MOST_COMPARISONS:
        entry, value = read(table, [*at[: len(table.shape) - 1], at[-1]]), read(wanted, at[:-1])
        term = precedes(*(Number(each, table.dtype, NUMPY) for each in (entry, value))).to(INT).scalar
        return builder.reduce([*shape, length], range(len(shape)), [count], lambda so_far: [so_far + term])[0]
    if not shape:
        return _as_vector(search_sorted, table, wanted, precedes)
    for bit in reversed(range(length.bit_length())):
        more = (_number(count) + (1 << bit)).native("minimum", length)
        last = _entries(table, shape, to_index((more - 1).scalar))
        count = generate(shape, INT, where(precedes(last, _number(wanted)), more, _number(count)).scalar)
    return count


def bisect_by_halves(table: Value, wanted: Value, precedes: Precedes) -> Value:
    """The same count, by the look-ups of `bisect`. That matters only where the table is out of order."""
    if not wanted.shape:
        return _as_vector(bisect_by_halves, table, wanted, precedes)
    low, high = (generate(wanted.shape, INT, literal(each, INT)) for each in (0, table.shape[-1]))
    for _ in range(table.shape[-1].bit_length()):
        middle = (_number(low) + _number(high)).call("arith.shrui", 1)
        entry = _entries(table, wanted.shape, to_index(middle.scalar))
        rises = precedes(entry, _number(wanted)) & (_number(low) < _number(high))
        bounds = where(rises, middle + 1, _number(low)), where(rises, _number(high), middle)
        low, high = (generate(wanted.shape, INT, each.scalar) for each in bounds)
    return low


def _as_vector(
    search: Callable[[Value, Value, Precedes], Value], table: Value, wanted: Value, precedes: Precedes
) -> Value:
    """The rounds for a scalar would be one subscript, whose analysis takes twice as long with each."""
    return reshape(search(table, reshape(wanted, (1,)), precedes), ())


def is_in(wanted: Value, entries: Value) -> Value:
    """Whether each wanted value equals an entry of a vector of its type."""
    (length,), shape, at = entries.shape, wanted.shape, variables(len(wanted.shape) + 1)
    if length <= MOST_COMPARISONS or wanted.size == 1:
        entry, value = read(entries, at[-1:]), read(wanted, at[:-1])
        equal, none = (
            Number(entry, wanted.dtype, NUMPY).eq(Number(value, wanted.dtype, NUMPY)),
            constant(0, "i1"),
        )
        return builder.reduce(
            [*shape, length],
            range(len(shape)),
            [generate(shape, BOOL, none)],
            lambda so_far: [(Number(so_far, BOOL, NUMPY) | equal).scalar],
        )[0]
    if kind(entries.dtype) == "c":  # With one NaN part, a number would compare otherwise than it sorts.
        own = _number(entries)
        entries = generate(entries.shape, own.dtype, where(own.is_nan(), complex(np.nan, np.nan), own).scalar)
    # Every rank needs all of a short table, so a split sort would only send its keys once more.
    (table,) = sort([entries], 0, ascending(entries.dtype), is_whole=length * _MANY_SEARCHES <= wanted.size)
    first = search_sorted(table, wanted, lambda entry, value: entry < value)
    return generate(shape, BOOL, _entries(table, shape, to_index(element(first))).eq(_number(wanted)).scalar)


def _entries(table: Value, shape: Sequence[int], place: Scalar) -> Number:
    rows = variables(len(table.shape) - 1)
    return _number(gather(table, shape, [*rows, clamped(place, table.shape[-1] - 1)]))


def _number(value: Value) -> Number:
    return Number(element(value), value.dtype, NUMPY)
