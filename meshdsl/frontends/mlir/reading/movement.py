"""Slices, reshapes and padding, of tensors and of memrefs. Most become views, and move nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mlir import ir

from meshdsl.frontends.mlir.reading.attributes import integers, mixed, mixed_lists, reassociation
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader, is_tensor
from meshdsl.frontends.mlir.reading.tiles import has_only_users, is_only_updated, last_insertion, writing_back
from meshdsl.graph.building.movement import collapsed, expanded, padded
from meshdsl.graph.building.views import Indices, Irregular, View, static
from meshdsl.graph.statements import Check, Load
from meshdsl.graph.transforms.bounds_checks import view_check
from meshdsl.scalar.expressions import Scalar, Variable, as_integer, binary, compare, constant
from meshdsl.scalar.ranges import is_within


def slice_of(reader: MlirReader, op: ir.Operation, whole: View, part_type: ir.Type) -> View:
    """The slice that an op's offsets, sizes and strides describe."""
    offsets, sizes, strides = map(reader.scalars, mixed_lists(op, "offsets", "sizes", "strides"))
    sizes = tuple(
        _bounded(reader, op, *pair, dim) for dim, pair in enumerate(zip(sizes, whole.shape, strict=True))
    )
    if not whole.plain:
        _check_inside_view(reader, whole, offsets, sizes, strides)
    remaining, kept = list(part_type.shape), []
    for dim, size in enumerate(integers(op, "static_sizes")):
        if remaining and size == remaining[0]:
            kept.append(dim)
            remaining.pop(0)
    is_dense = {*offsets} <= {constant(0)} and {*strides} <= {constant(1)}
    if is_dense and len(kept) == len(sizes) and sizes == whole.shape:
        return whole
    return whole.sliced(offsets, sizes, strides, kept)


def _bounded(reader: MlirReader, op: ir.Operation, size: Scalar, extent: Scalar, dim: int) -> Scalar:
    """Clamps a data-dependent size to the extent, which bounds the buffers that the slice's users need."""
    if not any(isinstance(leaf, Load) for leaf in size.leaves):
        return size
    if not is_within(size, (as_integer(extent) or 0) + 1):
        message = f"{reader.location}: the size of {op.name} in dimension {dim} is negative or too large"
        reader.emit(Check(compare("ule", size, extent), message))
    return binary("arith.minsi", size, extent)


def _check_inside_view(reader: MlirReader, view: View, *slices: Indices) -> None:
    """Checks both ends of each dimension that isn't empty. `slices` has the offsets, sizes and strides."""
    for dim, (extent, offset, size, stride) in enumerate(zip(view.shape, *slices, strict=True)):
        for end in dict.fromkeys((offset, offset + (size - 1) * stride)):
            if check := view_check(end, extent, view.buffer.name, dim, reader.location):
                is_empty = compare("eq", size, 0)
                reader.emit(replace(check, condition=binary("arith.ori", check.condition, is_empty)))


def _slice(reader: MlirReader, op: ir.Operation) -> View:
    whole = reader.view(op.operands[0])
    if not (reader.module.is_transformed and (insertion := writing_back(op))):
        return slice_of(reader, op, whole, op.result.type)
    # The tile is updated where it will end up, so that the analysis sees one nest on the whole tensor.
    if not (op.operands[0] in reader.carried and is_only_updated(op.operands[0], op, insertion)):
        if not insertion.results:
            return slice_of(reader, op, whole, op.result.type)
        whole = reader.duplicate(whole, reader.module.name(last_insertion(insertion).result))
    tile = slice_of(reader, op, whole, op.result.type)
    reader.tiles[insertion] = tile, whole
    reader.carried.add(op.result)
    return tile


def insert_tile(reader: MlirReader, op: ir.Operation, whole: View) -> None:
    """Copies an insertion's first operand into the whole, unless it was computed there."""
    part = reader.view(op.operands[0])
    if op not in reader.tiles or reader.tiles[op][0] is not part:
        reader.copy(part, slice_of(reader, op, whole, op.operands[0].type))


def _insert_slice(reader: MlirReader, op: ir.Operation) -> View:
    if op in reader.tiles:
        _, result = reader.tiles[op]
        if has_only_users(op.operands[0], op):
            reader.carried.add(op.result)
    else:
        result = reader.updated(op.operands[1], op.result)
    insert_tile(reader, op, result)
    return result


def _expand(reader: MlirReader, op: ir.Operation) -> View:
    shape = reader.scalars(mixed(integers(op, "static_output_shape"), op.operands[1:]))
    return expanded(
        reader, reader.view(op.operands[0]), reassociation(op), shape, _copy_name(reader, op.result)
    )


def _collapse(reader: MlirReader, op: ir.Operation) -> View:
    return collapsed(reader, reader.view(op.operands[0]), reassociation(op), _copy_name(reader, op.result))


def _copy_name(reader: MlirReader, result: ir.Value) -> str | None:
    """A reshaped memref must alias its source, so it is never copied."""
    return reader.module.name(result) if is_tensor(result) else None


def _reshape(reader: MlirReader, op: ir.Operation) -> View:
    source, type = reader.view(op.operands[0]), op.result.type
    if not (type.has_rank and type.has_static_shape):
        raise Irregular(f"the shape that {op.name} gives depends on values at run time")
    name = _copy_name(reader, op.result)
    flat = collapsed(reader, source, [range(len(source.shape))], name)
    return expanded(reader, flat, [range(type.rank)], tuple(map(constant, type.shape)), name)


def _reinterpret(reader: MlirReader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    if not source.plain or "strided" in str(op.operands[0].type):
        raise Irregular(f"{op.name} depends on how a view lies in memory")
    (offset,), sizes, strides = map(reader.scalars, mixed_lists(op, "offsets", "sizes", "strides"))
    flat = source.collapsed([range(len(source.shape))])
    return flat.through(sizes, lambda at: [sum((i * by for i, by in zip(at, strides, strict=True)), offset)])


def _transpose(reader: MlirReader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    order = [dim.position for dim in op.attributes["permutation"].value.results]
    shape = [source.shape[dim] for dim in order]
    return source.through(shape, lambda at: [at[order.index(dim)] for dim in range(len(order))])


def _pad(reader: MlirReader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    low, high = map(reader.scalars, mixed_lists(op, "low", "high"))
    extents = [before + extent + after for before, extent, after in zip(low, source.shape, high, strict=True)]
    shape = _known_shape(op.result, extents)
    probes = tuple(Variable("index", "probe") for _ in shape)
    with reader.nested() as effects:
        value = reader.region_scalar(op, probes)
    is_uneven_tile = reader.module.is_transformed and None in map(as_integer, source.shape)
    if not (effects or is_uneven_tile) and value.leaves.isdisjoint(probes):
        return padded(reader, source, low, shape, value)
    result = reader.fill(reader.declare_result(op.result, shape), partial(reader.region_scalar, op))
    reader.copy(source, result.shifted(low, source.shape))
    return result


def _known_shape(value: ir.Value, extents: Sequence[Scalar]) -> Indices:
    """The extents that the value's type states, and the given ones where it is silent."""
    return tuple(
        extent if stated < 0 else constant(stated)
        for stated, extent in zip(value.type.shape, extents, strict=True)
    )


def _concat(reader: MlirReader, op: ir.Operation) -> View:
    parts, dim = list(map(reader.view, op.operands)), op.attributes["dim"].value
    shape, offsets = list(parts[0].shape), [constant(0)] * len(parts[0].shape)
    shape[dim] = constant(sum(static([part.shape[dim] for part in parts])))
    result = reader.declare_result(op.result, shape)
    for part in parts:
        reader.copy(part, result.shifted(tuple(offsets), part.shape))
        offsets[dim] += part.shape[dim]
    return result


def _cast(reader: MlirReader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    if not op.result.type.has_rank:
        raise Irregular(f"{op.name} gives a value of unknown rank")
    shape = _known_shape(op.result, source.shape)
    return source if shape == source.shape else replace(source, shape=shape)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("tensor.extract_slice", "memref.subview"), _slice),
    **dict.fromkeys(("tensor.expand_shape", "memref.expand_shape"), _expand),
    **dict.fromkeys(("tensor.collapse_shape", "memref.collapse_shape"), _collapse),
    **dict.fromkeys(("tensor.reshape", "memref.reshape"), _reshape),
    **dict.fromkeys(
        ("tensor.cast", "memref.cast", "memref.memory_space_cast", "memref.assume_alignment"), _cast
    ),
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.concat": _concat,
    "memref.reinterpret_cast": _reinterpret,
    "memref.transpose": _transpose,
}
