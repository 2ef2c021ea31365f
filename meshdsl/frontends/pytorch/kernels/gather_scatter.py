"""ATen's gathers and scatters. An index that is out of range stops the run.

A negative index counts from the end only in the ops where PyTorch allows it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from meshdsl.frontends.pytorch.kernels.operands import AtenRule, Expected, element, number, read_converted
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.builder import scatter
from meshdsl.tensor.dtypes import INT, widened
from meshdsl.tensor.elements import variables
from meshdsl.tensor.ir import Shape, Value
from meshdsl.tensor.ops.movement import gather
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.scalars import arithmetic, identity, literal, to_index

_REDUCTIONS = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
"""`scatter` calls the first two as the op library does."""


class _Access(NamedTuple):
    """The loops over the elements that are loaded or stored, and each one's subscripts in the table."""

    extents: Shape
    indices: Sequence[Scalar]


def _broadcast_at(value: Value, indices: Sequence[Scalar | int]) -> Number:
    """Further leading indices are ignored, and so are those into a size of 1."""
    own = zip(indices[len(indices) - len(value.shape) :], value.shape, strict=True)
    return element(value, [0 if extent == 1 else index for index, extent in own])


def _subscript(index: Value, at: Sequence[Scalar], wrap_at: int | None = None) -> Scalar:
    given = _broadcast_at(index, at).to(INT)
    return to_index((given if wrap_at is None else where(given < 0, given + wrap_at, given)).scalar)


def _advanced(table: Value, indices: Sequence[Value | None]) -> _Access:
    """As in `table[i, :, j]`. The indices' dimensions go in their place if they adjoin, and else first."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    common = np.broadcast_shapes(*(index.shape for index in given.values()))
    first = min(given) if max(given) - min(given) < len(given) else 0
    others = [extent for dim, extent in enumerate(table.shape) if dim not in given]
    at = variables(len(others) + len(common))
    own, rest = at[first : first + len(common)], iter(at[:first] + at[first + len(common) :])
    return _Access(
        (*others[:first], *common, *others[first:]),
        [_subscript(given[dim], own, n) if dim in given else next(rest) for dim, n in enumerate(table.shape)],
    )


def _by_slice(table: Value, dim: int, index: Value, wraps: bool = False) -> _Access:
    """Each index chooses a whole slice."""
    if not table.shape:
        return _Access(index.shape, [])
    dim, at = dim % len(table.shape), list(variables(len(table.shape)))
    at[dim] = _subscript(index, [at[dim]], table.shape[dim] if wraps else None)
    return _Access((*table.shape[:dim], index.size, *table.shape[dim + 1 :]), at)


def _by_element(table: Value, dim: int, index: Value) -> _Access:
    """Each index chooses one element."""
    if not table.shape:
        return _Access(index.shape, [])
    loops, dim = variables(len(index.shape)), dim % len(table.shape)
    return _Access(index.shape, [*loops[:dim], _subscript(index, loops), *loops[dim + 1 :]])


def _scattered(
    result: Expected,
    table: Value,
    access: _Access,
    source: Value | float,
    reduction: str | None = None,
    includes_table: bool = True,
    scale: float = 1,
) -> Value:
    """The stores are made in order, so the last of those to one place wins."""
    if 0 in access.extents:
        return table
    name = reduction and _REDUCTIONS.get(reduction, reduction)
    wide = widened(table.dtype) if name in ("add", "multiply") else table.dtype
    if isinstance(source, Value):
        term = _broadcast_at(source, [*[0] * len(source.shape), *variables(len(access.extents))]).to(wide)
    else:
        term = number(source, table.dtype).to(wide)
    new = (term if scale == 1 else term * scale).scalar
    totals = [table if wide == table.dtype else read_converted(table, wide)]
    if name and not includes_table:
        totals = scatter(totals, *access, lambda old: [literal(identity(name, wide), wide)])
    totals = scatter(totals, *access, lambda old: [arithmetic(name, wide, old, new) if name else new])
    return result.converted(totals[0])


def _gathered(result: Expected, table: Value, access: _Access) -> Value:
    return gather(table, result.shape, access.indices)


def _index_put(result: Expected, table: Value, indices: Any, source: Value, adds: bool) -> Value:
    return _scattered(result, table, _advanced(table, indices), source, "sum" if adds else None)


def _scatter(result: Expected, table: Value, dim: int, index: Value, *rest: Any) -> Value:
    return _scattered(result, table, _by_element(table, dim, index), *rest)


def _into_slices(result: Expected, table: Value, dim: int, index: Value, *rest: Any) -> Value:
    return _scattered(result, table, _by_slice(table, dim, index), *rest)


def _index_fill(result: Expected, table: Value, dim: int, index: Value, source: Value | float) -> Value:
    return _scattered(result, table, _by_slice(table, dim, index, wraps=True), source)


RULES: dict[str, AtenRule] = {
    "index.Tensor": lambda result, x, indices: _gathered(result, x, _advanced(x, indices)),
    "index_select": lambda result, x, dim, index: _gathered(result, x, _by_slice(x, dim, index)),
    "gather": lambda result, x, dim, index, sparse: _gathered(result, x, _by_element(x, dim, index)),
    "index_put": _index_put,
    "scatter": _scatter,
    "scatter_reduce": _scatter,
    "scatter_add": lambda *args: _scatter(*args, "sum"),
    "index_copy": _into_slices,
    "index_reduce": _into_slices,
    "index_add": lambda *args: _into_slices(*args[:-1], "sum", True, args[-1]),
    "index_fill": _index_fill,
}
