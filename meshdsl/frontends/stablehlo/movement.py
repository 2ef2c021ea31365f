"""Slices, transpositions, reshapes, padding and concatenation. Most only change subscripts."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from mlir import ir
from mlir.dialects import tensor

from meshdsl.frontends.stablehlo.building import tensor_type
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.numbers import clamped, to_index
from meshdsl.frontends.stablehlo.ops import Op, Shape
from meshdsl.frontends.stablehlo.tensors import EXTRACT, Tensor, dims, is_index_vector, without_units
from meshdsl.graph.building.views import flatten
from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Apply, Scalar, apply, compare, constant, select, substitute
from meshdsl.scalar.linear import linear


def _broadcast(converter: Converter, op: Op, source: Tensor) -> Tensor:
    shape, at = op.result.shape, dims(len(op.result.shape))
    pairs = zip(op["broadcast_dimensions"], source.shape, strict=True)
    return source.view(shape, [at[dim] if shape[dim] == extent else 0 for dim, extent in pairs])


def transposed(source: Tensor, order: Sequence[int]) -> Tensor:
    at = dims(source.rank)
    return source.view(
        [source.shape[dim] for dim in order], [at[order.index(dim)] for dim in range(source.rank)]
    )


def reversed_along(source: Tensor, chosen: Sequence[int]) -> Tensor:
    at = [
        constant(source.shape[dim] - 1) - i if dim in chosen else i for dim, i in enumerate(dims(source.rank))
    ]
    return source.view(source.shape, at)


def window(source: Tensor, shape: Sequence[int], offsets: Sequence[Scalar | int]) -> Tensor:
    triples = zip(dims(source.rank), shape, offsets, strict=True)
    return source.view(shape, [offset if extent == 1 else at + offset for at, extent, offset in triples])


def _slice(converter: Converter, op: Op, source: Tensor) -> Tensor:
    triples = zip(dims(source.rank), op["strides"], op["start_indices"], strict=True)
    return source.view(op.result.shape, [at * stride + start for at, stride, start in triples])


def _offsets(op: Op, whole: Tensor, shape: Shape, starts: Sequence[Tensor]) -> list[Scalar]:
    return [
        clamped(to_index(start.expression, op.operands[-1].element), extent - size)
        for start, extent, size in zip(starts, whole.shape, shape, strict=True)
    ]


def _dynamic_slice(converter: Converter, op: Op, source: Tensor, *starts: Tensor) -> Tensor:
    return window(source, op.result.shape, _offsets(op, source, op.result.shape, starts))


def _dynamic_update(converter: Converter, op: Op, whole: Tensor, part: Tensor, *starts: Tensor) -> Tensor:
    if part.shape == whole.shape or 0 in part.shape:
        return whole if 0 in part.shape else part
    return converter.inserted(part, whole, _offsets(op, whole, part.shape, starts))


def reshaped(converter: Converter, source: Tensor, shape: Shape) -> Tensor:
    old, new = without_units(source.shape), without_units(shape)
    if old == new:
        return source.squeezed(shape)
    # Only the dimensions between two common products are merged, so that the others can stay split.
    ends = sorted({*accumulate(old, int.__mul__)} & {*accumulate(new, int.__mul__)})
    merged = tuple(end // start for start, end in pairwise([1, *ends]))
    if merged == old:
        source = source.squeezed()
    else:
        type = tensor_type(merged, source.element)
        source = converter.tensor(
            tensor.collapse_shape(type, converter.value(source), _groups(source.shape, ends))
        )
    if merged == new:
        return source.squeezed(shape)
    at, extents = dims(len(shape)), list(map(constant, shape))
    joined = [
        flatten(at[group[0] : group[-1] + 1], extents[group[0] : group[-1] + 1])
        for group in _groups(shape, ends)
    ]
    # As a view, it would hide a matrix product behind compound subscripts.
    return converter.stored(source.view(shape, joined))


def _groups(shape: Shape, ends: list[int]) -> list[list[int]]:
    groups: list[list[int]] = [[] for _ in ends]
    for dim in range(len(shape)):
        groups[sum(end < math.prod(shape[: dim + 1]) for end in ends)].append(dim)
    return groups


def padded(
    converter: Converter,
    source: Tensor,
    filler: Scalar,
    edges: Sequence[Sequence[int]],
    dilations: Sequence[int],
) -> Tensor:
    """`edges` has what is added before and after each dimension, and may be negative."""
    spread = tuple(
        max((extent - 1) * step + 1, 0) for extent, step in zip(source.shape, dilations, strict=True)
    )
    shape = tuple(low + extent + high for extent, (low, high) in zip(spread, edges, strict=True))
    if 0 in source.shape:
        return Tensor(shape, filler)
    if spread != source.shape:
        source = converter.inserted(source, Tensor(spread, filler), [0] * source.rank, tuple(dilations))
    low, high = ([max(edge[side], 0) for edge in edges] for side in (0, 1))
    if any(low + high):
        type = tensor_type(list(map(sum, zip(low, spread, high, strict=True))), source.element)
        value = converter.scalar(filler)
        op = tensor.PadOp(type, converter.value(source), [], [], low, high).operation
        with converter.region(op, 0, [ir.IndexType.get()] * source.rank):
            create("tensor.yield", [value], [])
        source = converter.tensor(op.result)
    return source.view(
        shape, [at + max(-edge[0], 0) for at, edge in zip(dims(source.rank), edges, strict=True)]
    )


def _pad(converter: Converter, op: Op, source: Tensor, filler: Tensor) -> Tensor:
    edges = list(zip(op["edge_padding_low"], op["edge_padding_high"], strict=True))
    only_grows = (
        all(source.shape) and not any(op["interior_padding"]) and min(map(min, edges), default=0) >= 0
    )
    if op.result in converter.stencil_sources and only_grows:
        return _framed(converter, source, filler.expression, op.result.shape, op["edge_padding_low"])
    return padded(converter, source, filler.expression, edges, [gap + 1 for gap in op["interior_padding"]])


def _framed(converter: Converter, source: Tensor, filler: Scalar, shape: Shape, low: Sequence[int]) -> Tensor:
    """One padded copy. With a `tensor.pad`, each slice would get its own, and no halo could be deepened."""
    result = converter.tensor(create("tensor.empty", [], [tensor_type(shape, source.element)]).result)
    result = converter.inserted(source, result, low)
    for dim, (before, extent) in enumerate(zip(low, source.shape, strict=True)):
        for start, end in ((0, before), (before + extent, shape[dim])):
            if start < end:
                margin = Tensor((*shape[:dim], end - start, *source.shape[dim + 1 :]), filler)
                result = converter.inserted(margin, result, [*[0] * dim, start, *low[dim + 1 :]])
    return result


def _concatenate(converter: Converter, op: Op, *given: Tensor) -> Tensor:
    dim, shape = op["dimension"], op.result.shape
    parts, along = [part for part in given if part.shape[dim]], dims(len(shape))[dim]
    if len({part.expression for part in parts}) == 1 and (
        len(parts) == 1 or along not in parts[0].expression.leaves
    ):
        return Tensor(shape, parts[0].expression)
    if is_index_vector(op):
        chosen, *others = (substitute(part.expression, {along: constant(0)}) for part in parts)
        for at, other in enumerate(others, start=1):
            chosen = select(compare("eq", along, at), other, chosen)
        return Tensor(shape, chosen)
    if rolled := _rolled(converter, parts, dim):
        return Tensor(shape, rolled)
    values = list(map(converter.value, parts))
    return converter.tensor(tensor.ConcatOp(tensor_type(shape, parts[0].element), dim, values).result)


def _rolled(converter: Converter, parts: Sequence[Tensor], dim: int) -> Scalar | None:
    """Slices that follow each other around one tensor, as `roll` makes them, are a periodic subscript."""
    along, first = dims(parts[0].rank)[dim], parts[0].expression
    if not (isinstance(first, Apply) and first.name == EXTRACT):
        return None
    moving = [at for at, index in enumerate(first.operands) if along in index.leaves]
    if len(moving) != 1:
        return None
    (position,) = moving
    period = converter.scalar(first.operands[0]).type.shape[position - 1]
    start = end = linear(first.operands[position]).offset

    def load(index: Scalar) -> list[Scalar]:
        return [*first.operands[:position], index, *first.operands[position + 1 :]]

    for part in parts:
        own = part.expression
        if not (isinstance(own, Apply) and own.name == EXTRACT and len(own.operands) == len(first.operands)):
            return None
        form = linear(own.operands[position])
        if (
            [*own.operands] != load(own.operands[position])
            or form.terms != {along: 1}
            or form.offset != end % period
        ):
            return None
        end += part.shape[dim]
    return apply(EXTRACT, load((along + start) % period), first.type)


HANDLERS: dict[str, Handler] = {
    "broadcast_in_dim": _broadcast,
    "transpose": lambda converter, op, source: transposed(source, op["permutation"]),
    "reverse": lambda converter, op, source: reversed_along(source, op["dimensions"]),
    "reshape": lambda converter, op, source: reshaped(converter, source, op.result.shape),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "pad": _pad,
    "concatenate": _concatenate,
}
