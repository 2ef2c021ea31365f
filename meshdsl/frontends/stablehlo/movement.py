"""Slices, transpositions, reshapes, padding and concatenation.

The `dynamic_` forms take sizes as operands. Their results have static shapes here, which give most of those.
"""

from collections.abc import Sequence

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.elementwise import LONGEST_INDEX_VECTOR, index_vector
from meshdsl.frontends.stablehlo.hlo import HloOp
from meshdsl.scalar.expressions import Scalar, binary, constant, substitute
from meshdsl.scalar.linear import linear
from meshdsl.tensor.elements import as_read, read, variable, variables
from meshdsl.tensor.ir import Shape, Value
from meshdsl.tensor.ops import movement
from meshdsl.tensor.ops.creation import element
from meshdsl.tensor.ops.scalars import clamped, to_index


def _slice(converter: Converter, op: HloOp, source: Value) -> Value:
    return movement.extract_slice(source, op.result.shape, op["start_indices"], op["strides"])


def _offsets(whole: Shape, part: Shape, starts: Sequence[Value]) -> list[Scalar]:
    return [
        clamped(to_index(element(start), start.dtype), extent - size)
        for start, extent, size in zip(starts, whole, part, strict=True)
    ]


def _dynamic_slice(converter: Converter, op: HloOp, source: Value, *starts: Value) -> Value:
    return movement.extract_slice(source, op.result.shape, _offsets(source.shape, op.result.shape, starts))


def _dynamic_update(converter: Converter, op: HloOp, whole: Value, part: Value, *starts: Value) -> Value:
    return movement.insert_slice(part, whole, _offsets(whole.shape, part.shape, starts))


def _entries(vector: Value) -> list[Scalar]:
    return [to_index(read(vector, [at]), vector.dtype) for at in range(vector.shape[0])]


def _real_dynamic_slice(converter: Converter, op: HloOp, source: Value, *vectors: Value) -> Value:
    starts, _, strides = map(_entries, vectors)
    each = zip(variables(len(starts)), starts, strides, source.shape, strict=True)
    indices = [clamped(at * stride + start, extent - 1) for at, start, stride, extent in each]
    return movement.view(source, op.result.shape, indices)


def _pad(converter: Converter, op: HloOp, source: Value, filler: Value) -> Value:
    padding = list(zip(op["edge_padding_low"], op["edge_padding_high"], strict=True))
    only_grows = source.size and not any(op["interior_padding"]) and min(map(min, padding), default=0) >= 0
    if only_grows and converter.slice_counts[op.result] > 1:
        return movement.padded_copy(source, padding, [[element(filler)] * 2] * len(padding))
    return movement.pad(source, element(filler), padding, [gap + 1 for gap in op["interior_padding"]])


def _dynamic_pad(converter: Converter, op: HloOp, source: Value, filler: Value, *vectors: Value) -> Value:
    lows, _, gaps = map(_entries, vectors)
    dilations = [binary("arith.maxsi", gap + 1, 1) for gap in gaps]
    return movement.dynamic_pad(source, element(filler), op.result.shape, lows, dilations)


def _concatenate(converter: Converter, op: HloOp, *given: Value) -> Value:
    """JAX also writes broadcasts, vectors of subscripts and `roll` this way. They need no copy."""
    dim, shape = op["dimension"], op.result.shape
    parts, along = [part for part in given if part.shape[dim]], variable(dim)
    elements = list(map(element, parts))
    if len({*elements}) == 1 and (len(parts) == 1 or along not in elements[0].leaves):
        return movement.view(parts[0], shape, variables(len(shape)))
    if op.result.dtype.kind in "iu" and shape[dim] == len(parts) <= LONGEST_INDEX_VECTOR:
        return index_vector(op, dim, [substitute(each, {along: constant(0)}) for each in elements])
    return _as_roll(parts, dim, shape) or movement.concatenate(parts, dim)


def _as_roll(parts: Sequence[Value], dim: int, shape: Shape) -> Value | None:
    """Slices that follow each other around one tensor are a periodic subscript."""
    along, first = variable(dim), as_read(element(parts[0]))
    moving = [at for at, index in enumerate(first[1]) if along in index.leaves] if first else []
    if not first or len(moving) != 1 or first[0].dtype != parts[0].dtype:
        return None
    (source, indices), (place,) = first, moving
    before, after, period = indices[:place], indices[place + 1 :], source.shape[place]
    start = end = linear(indices[place]).offset
    for part in parts:
        found = as_read(element(part))
        if not found or (found[0], found[1][:place], found[1][place + 1 :]) != (source, before, after):
            return None
        if linear(found[1][place]) != ({along: 1}, end % period):
            return None
        end += part.shape[dim]
    return movement.view(source, shape, [*before, (along + start) % period, *after])


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(
        ("broadcast_in_dim", "dynamic_broadcast_in_dim"),
        lambda _, op, source, *sizes: movement.broadcast(source, op.result.shape, op["broadcast_dimensions"]),
    ),
    **dict.fromkeys(
        ("reshape", "dynamic_reshape", "set_dimension_size"),
        lambda _, op, source, *sizes: movement.reshape(source, op.result.shape),
    ),
    "transpose": lambda _, op, source: movement.transpose(source, op["permutation"]),
    "reverse": lambda _, op, source: movement.reverse(source, op["dimensions"]),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "real_dynamic_slice": _real_dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "pad": _pad,
    "dynamic_pad": _dynamic_pad,
    "concatenate": _concatenate,
}
