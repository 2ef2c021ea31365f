"""Slices, reshapes, padding and concatenation: as views where that serves, and otherwise as copies."""

from collections.abc import Sequence
from dataclasses import replace

from meshdsl.graph.building.builder import FunctionBuilder
from meshdsl.graph.building.views import Indices, View, static
from meshdsl.graph.statements import Check, Load
from meshdsl.graph.transforms.bounds_checks import view_check
from meshdsl.scalar.expressions import Scalar, as_integer, binary, compare, constant
from meshdsl.scalar.quasi_affine import is_within


def checked_slice(
    builder: FunctionBuilder,
    whole: View,
    offsets: Indices,
    sizes: Indices,
    strides: Indices,
    kept: Sequence[int],
    what: str,
) -> View:
    """A strided slice with the dimensions `kept`. `what` names the op in the messages of its checks."""
    sizes = tuple(
        _bounded(builder, what, *pair, dim) for dim, pair in enumerate(zip(sizes, whole.shape, strict=True))
    )
    if not whole.plain:
        for dim, span in enumerate(zip(offsets, sizes, strides, whole.shape, strict=True)):
            _check_inside_view(builder, whole, dim, *span)
    is_dense = {*offsets} <= {constant(0)} and {*strides} <= {constant(1)}
    if is_dense and len(kept) == len(sizes) and sizes == whole.shape:
        return whole
    return whole.sliced(offsets, sizes, strides, kept)


def _bounded(builder: FunctionBuilder, what: str, size: Scalar, extent: Scalar, dim: int) -> Scalar:
    """Clamps a data-dependent size to the extent, which bounds the buffers that the slice's users need."""
    if not any(isinstance(leaf, Load) for leaf in size.leaves):
        return size
    if not is_within(size, (as_integer(extent) or 0) + 1):
        message = f"{builder.location}: the size of {what} in dimension {dim} is negative or too large"
        builder.emit(Check(compare("ule", size, extent), message))
    return binary("arith.minsi", size, extent)


def _check_inside_view(
    builder: FunctionBuilder,
    view: View,
    dim: int,
    offset: Scalar,
    size: Scalar,
    stride: Scalar,
    extent: Scalar,
) -> None:
    for end in dict.fromkeys((offset, offset + (size - 1) * stride)):
        if check := view_check(end, extent, view.buffer.name, dim, builder.location):
            builder.emit(
                replace(check, condition=binary("arith.ori", check.condition, compare("eq", size, 0)))
            )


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


def concatenated(builder: FunctionBuilder, parts: Sequence[View], dim: int, name: str) -> View:
    shape, offsets = list(parts[0].shape), [constant(0)] * len(parts[0].shape)
    shape[dim] = constant(sum(static([part.shape[dim] for part in parts])))
    result = builder.declare(name, shape, parts[0].buffer.element)
    for part in parts:
        builder.copy(part, result.shifted(tuple(offsets), part.shape))
        offsets[dim] += part.shape[dim]
    return result
