"""Reshapes and padding: as views where that serves, and otherwise as copies."""

from collections.abc import Sequence
from dataclasses import replace

from meshdsl.graph.building.builder import FunctionBuilder
from meshdsl.graph.building.views import Indices, View
from meshdsl.scalar.expressions import Scalar, as_integer


def _only_drops_units(groups: Sequence[Sequence[int]], shape: Indices) -> bool:
    return all(sum(as_integer(shape[dim]) != 1 for dim in group) <= 1 for group in groups)


def expanded(
    builder: FunctionBuilder,
    source: View,
    groups: Sequence[Sequence[int]],
    shape: Indices,
    copy_name: str | None,
) -> View:
    """Splits each dimension into its group. Without a name for a copy, the result is always a view."""
    view = source.expanded(groups, shape)
    if copy_name is None or _only_drops_units(groups, shape):
        return view
    # As a view, it would hide a matrix product behind compound subscripts.
    return builder.materialise(view, copy_name)


def collapsed(
    builder: FunctionBuilder, source: View, groups: Sequence[Sequence[int]], copy_name: str | None
) -> View:
    """Merges each group of dimensions. Without a name for a copy, the result is always a view."""
    view = source.collapsed(groups)
    if copy_name is None or _only_drops_units(groups, source.shape):
        return view
    target = builder.declare(copy_name, view.shape, source.buffer.element)
    builder.copy(source, target.expanded(groups, source.shape))
    return target


def padded(builder: FunctionBuilder, source: View, low: Indices, shape: Indices, value: Scalar) -> View:
    if not source.plain:
        source = builder.materialise(source.fixed(), source.buffer.name)
    shifted = source.through(
        shape, lambda at: [index - before for index, before in zip(at, low, strict=True)]
    )
    return replace(shifted, padding=value)
