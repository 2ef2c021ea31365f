"""Stable sorts by keys, and the parts of them that take less work. Any dimension can be split."""

from collections.abc import Sequence

import numpy as np

from meshdsl.graph.routines.sort import Ordering, OrderStatistics, Sort, SortKey, TopK
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import BOOL, INT, DType, kind
from meshdsl.tensor.elements import evaluated, reads_arrays, variables
from meshdsl.tensor.ir import EmptyOp, GenerateOp, Value
from meshdsl.tensor.ops.creation import cast, element, iota
from meshdsl.tensor.ops.movement import transpose
from meshdsl.tensor.ops.number import Number, complex_number
from meshdsl.tensor.ops.policy import XLA
from meshdsl.tensor.ops.routines import apply_routine
from meshdsl.tensor.ops.scalars import to_index

_BYTE, _WORD = np.dtype(np.int8), np.dtype(np.int32)
_SIGNED = SortKey("signed")


def ascending(*dtypes: DType) -> list[SortKey]:
    """The keys for inputs of these types. NaN is last, and complex numbers go as in NumPy."""
    kinds = {"f": SortKey("float"), "c": SortKey("float"), "u": SortKey("unsigned")}
    return [kinds.get(kind(each), _SIGNED) for each in dtypes]


def reversed_keys(keys: Sequence[SortKey]) -> list[SortKey]:
    return [each._replace(descending=not each.descending) for each in keys]


def sort(
    inputs: Sequence[Value],
    dim: int,
    keys: Sequence[SortKey],
    places: Value | None = None,
    is_whole: bool = False,
) -> list[Value]:
    """Permutes all inputs alike along `dim`. The first are the keys. With an `iota`, it is an argsort.

    Given `places`, which are shaped like the results, it gives only the entries that it would put there.
    With `is_whole`, `dim` is never split.
    """
    if not places and (not inputs[0].size or inputs[0].shape[dim] == 1):
        return list(inputs)
    order = [*(each for each in range(len(inputs[0].shape)) if each != dim), dim]
    rows = [transpose(each, order) for each in inputs]
    results = _sort_rows(rows, keys, places and transpose(places, order), is_whole)
    return [transpose(each, list(map(order.index, range(len(order))))) for each in results]


def _sort_rows(
    rows: Sequence[Value], keys: Sequence[SortKey], places: Value | None, is_whole: bool
) -> list[Value]:
    """The routines take columns of integers and real floats."""
    # What follows from an entry's first place needn't travel with it.
    formulas = {at: found for at in range(len(keys), len(rows)) if (found := _formula(rows[at]))}
    parts = {at: _columns(row, at < len(keys)) for at, row in enumerate(rows) if at not in formulas}
    columns = [each for own in parts.values() for each in own]
    column_keys = [
        key._replace(kind="signed") if kind(each.dtype) == "i" else key
        for at, key in enumerate(keys)
        for each in parts[at]
    ]
    first_places = len(column_keys)
    if len(columns) > 1 or formulas:
        columns.insert(first_places, _first_places(rows[0].shape))
        column_keys.append(_SIGNED)
    if places:
        done = order_statistics(columns, column_keys, places)
    else:
        done = _apply(Sort(tuple(column_keys)), columns, rows[0].shape, whole="n" * is_whole)

    origins = done.pop(first_places) if len(done) > 1 else done[0]
    results = {at: _joined([done.pop(0) for _ in own], rows[at].dtype) for at, own in parts.items()}
    for at, formula in formulas.items():
        indices = [*variables(len(origins.shape) - 1), to_index(element(origins), origins.dtype)]
        results[at] = generate(origins.shape, rows[at].dtype, evaluated(formula, indices), moves=True)
    return [results[at] for at in range(len(rows))]


def order_statistics(columns: Sequence[Value], keys: Sequence[SortKey], places: Value) -> list[Value]:
    """What the routine `Sort` would put at these places of each row."""
    return _apply(OrderStatistics(tuple(keys)), columns, places.shape, places)


def top_k(columns: Sequence[Value], keys: Sequence[SortKey], k: int, from_end: bool) -> list[Value]:
    """What the routine `Sort` would put first in each row, or else last and backwards."""
    count = len(columns)
    if count == 1 and keys[0].kind == "float":
        columns, keys = [*columns, _first_places(columns[0].shape)], [*keys, _SIGNED]
    routine = TopK(tuple(reversed_keys(keys) if from_end else keys))
    return _apply(routine, columns, (*columns[0].shape[:-1], k))[:count]


def _apply(
    routine: Ordering, columns: Sequence[Value], shape: Sequence[int], *places: Value, whole: str = "k"
) -> list[Value]:
    outputs = [EmptyOp(tuple(shape), each.dtype) for each in columns]
    signature = routine.signature(len(columns))
    return apply_routine(routine, signature, [*columns, *places], outputs, whole=whole)


def _first_places(shape: Sequence[int]) -> Value:
    places = cast(iota(shape, len(shape) - 1), _WORD if shape[-1] < 2**31 else INT)
    places.label = "places"
    return places


def _formula(value: Value) -> Scalar | None:
    """Its element, if that follows from its indices."""
    is_plain = isinstance(value, GenerateOp) and value.inline and not reads_arrays(value.expression)
    return element(value) if is_plain else None


def _columns(value: Value, is_key: bool) -> list[Value]:
    """A complex key goes first by which of its parts are NaN."""
    if kind(value.dtype) != "c":
        return [cast(value, _BYTE) if value.dtype == BOOL else value]
    number = Number(element(value), value.dtype, XLA)
    nans = number.real.is_nan().to(_BYTE) * 2 + number.imag.is_nan().to(_BYTE)
    return [generate(value.shape, x.dtype, x.scalar) for x in [*[nans] * is_key, number.real, number.imag]]


def _joined(columns: Sequence[Value], dtype: DType) -> Value:
    if columns[-1].dtype == dtype:
        return columns[-1]
    numbers = [Number(element(each), each.dtype, XLA) for each in columns[-2:]]
    number = complex_number(*numbers) if kind(dtype) == "c" else numbers[0].to(dtype)
    return generate(columns[0].shape, dtype, number.scalar, moves=True)
