"""Loads and stores at the indices that a tensor holds. One that is out of range stops the run.

A negative index counts from the end only in the ops where PyTorch allows it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from meshdsl.frontends.pytorch.kernels.building import KernelBuilder, Operand, Rule, Shape, replaced
from meshdsl.frontends.pytorch.kernels.numbers import Number, neutral, where, widened
from meshdsl.frontends.stablehlo.numbers import to_index
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.scalar.expressions import Scalar

Addresses = Callable[[list[Scalar]], list[Scalar]]
"""From a position among the elements that are loaded or stored, to their place in the table."""
Source = Operand | float

_COMBINERS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _subscript(index: Number, wrap_at: int | None = None) -> Scalar:
    index = index.to("i64")
    return to_index((index if wrap_at is None else where(index < 0, index + wrap_at, index)).scalar, "i64")


def _advanced(table: Operand, indices: Sequence[Operand | None]) -> tuple[Shape, Addresses]:
    """As in `table[i, :, j]`. The indices' dimensions go in their place if they adjoin, and else first."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    common = np.broadcast_shapes(*(index.shape for index in given.values()))
    first = min(given) if max(given) - min(given) < len(given) else 0
    others = [extent for dim, extent in enumerate(table.shape) if dim not in given]

    def addresses(at: list[Scalar]) -> list[Scalar]:
        own, rest = at[first : first + len(common)], iter(at[:first] + at[first + len(common) :])
        return [
            _subscript(given[dim].at(own), extent) if dim in given else next(rest)
            for dim, extent in enumerate(table.shape)
        ]

    return (*others[:first], *common, *others[first:]), addresses


def _by_slice(table: Operand, dim: int, index: Operand, wraps: bool = False) -> tuple[Shape, Addresses]:
    """Each index chooses a whole slice."""
    if not table.rank:
        return index.shape, lambda at: []
    dim, count = dim % table.rank, index.shape[0] if index.rank else 1
    wrap_at = table.shape[dim] if wraps else None
    shape = (*table.shape[:dim], count, *table.shape[dim + 1 :])
    return shape, lambda at: replaced(at, dim, _subscript(index.at([at[dim]]), wrap_at))


def _by_element(table: Operand, dim: int, index: Operand) -> tuple[Shape, Addresses]:
    """Each index chooses one element."""
    if not table.rank:
        return index.shape, lambda at: []
    if not index.rank:
        return (), lambda at: [_subscript(index.at([]))]
    return index.shape, lambda at: replaced(at, dim % table.rank, _subscript(index.at(at)))


def _loaded(builder: KernelBuilder, table: Operand, shape: Shape, addresses: Addresses) -> ir.Value:
    return builder.generated(builder.shape, table.exactly_at(addresses(dims(len(builder.shape)))))


def _stored(
    builder: KernelBuilder,
    table: Operand,
    shape: Shape,
    addresses: Addresses,
    source: Source,
    reduction: str | None = None,
    includes_table: bool = True,
    scale: float = 1,
) -> ir.Value:
    """The stores are made in order, so the last of those to one place wins."""
    if 0 in shape:
        return table.value
    combiner = reduction and _COMBINERS[reduction]
    wide = widened(table.element) if combiner in ("add", "mul") else table.element
    start = table.exactly_at(dims(table.rank)).to(wide)
    buffer = builder.buffer(table.tensor if wide == table.element else Tensor(table.shape, start.scalar))
    if combiner and not includes_table:
        with builder.loops(shape) as at:
            builder.store(buffer, addresses(at), neutral(combiner, wide).scalar)
    with builder.loops(shape) as at:
        if isinstance(source, Operand):
            value = source.at([*[0] * source.rank, *at]).to(wide)
        else:
            value = Number.of(source, table.element).to(wide)
        value = value if scale == 1 else value * scale
        if combiner:
            value = Number(builder.load(buffer, addresses(at)), wide).combine(combiner, value)
        builder.store(buffer, addresses(at), value.scalar)
    return builder.narrowed(builder.value(builder.contents(buffer)), wide)


def _put(builder: KernelBuilder, table: Operand, indices: Any, source: Operand, adds: bool) -> ir.Value:
    return _stored(builder, table, *_advanced(table, indices), source, "sum" if adds else None)


def _scatter(builder: KernelBuilder, table: Operand, dim: int, index: Operand, *rest: Any) -> ir.Value:
    return _stored(builder, table, *_by_element(table, dim, index), *rest)


def _into_slices(builder: KernelBuilder, table: Operand, dim: int, index: Operand, *rest: Any) -> ir.Value:
    return _stored(builder, table, *_by_slice(table, dim, index), *rest)


def _fill(builder: KernelBuilder, table: Operand, dim: int, index: Operand, source: Source) -> ir.Value:
    return _stored(builder, table, *_by_slice(table, dim, index, wraps=True), source)


RULES: dict[str, Rule] = {
    "index.Tensor": lambda builder, x, indices: _loaded(builder, x, *_advanced(x, indices)),
    "index_select": lambda builder, x, dim, index: _loaded(builder, x, *_by_slice(x, dim, index)),
    "gather": lambda builder, x, dim, index, sparse: _loaded(builder, x, *_by_element(x, dim, index)),
    "index_put": _put,
    "scatter": _scatter,
    "scatter_reduce": _scatter,
    "scatter_add": lambda *args: _scatter(*args, "sum"),
    "index_copy": _into_slices,
    "index_reduce": _into_slices,
    "index_add": lambda *args: _into_slices(*args[:-1], "sum", True, args[-1]),
    "index_fill": _fill,
}
