"""Slices, reshapes and padding, of tensors and of memrefs. Most become views, and move nothing."""

from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from meshdsl.frontends.mlir.reading.attributes import integers, mixed, reassociation, segments
from meshdsl.frontends.mlir.reading.reader import Handler, Reader, is_tensor
from meshdsl.frontends.mlir.reading.views import Indices, Irregular, View, static
from meshdsl.graph.statements import Check, Load
from meshdsl.graph.transforms.bounds_checks import view_check
from meshdsl.scalar.expressions import Scalar, Variable, as_integer, binary, compare, constant
from meshdsl.scalar.quasi_affine import is_within


def slice_of(reader: Reader, op: ir.Operation, whole: View, part_type: ir.Type) -> View:
    """The slice that an op's offsets, sizes and strides describe."""
    names = ("static_offsets", "static_sizes", "static_strides")
    offsets, sizes, strides = (
        mixed(reader, integers(op, name), values)
        for name, values in zip(names, segments(op)[-3:], strict=True)
    )
    sizes = tuple(
        _bounded(reader, op, *pair, dim) for dim, pair in enumerate(zip(sizes, whole.shape, strict=True))
    )
    if not whole.plain:
        for dim, span in enumerate(zip(offsets, sizes, strides, whole.shape, strict=True)):
            _check_inside_view(reader, whole, dim, *span)
    remaining, kept = list(part_type.shape), []
    for dim, size in enumerate(integers(op, "static_sizes")):
        if remaining and size == remaining[0]:
            kept.append(dim)
            remaining.pop(0)
    if (
        len(kept) == len(sizes)
        and sizes == whole.shape
        and {*offsets} <= {constant(0)}
        and {*strides} <= {constant(1)}
    ):
        return whole
    return whole.sliced(offsets, sizes, strides, kept)


def _bounded(reader: Reader, op: ir.Operation, size: Scalar, extent: Scalar, dim: int) -> Scalar:
    """A size that is data can't exceed the whole's, which says how much room the slice's users need."""
    if not any(isinstance(leaf, Load) for leaf in size.leaves):
        return size
    if not is_within(size, (as_integer(extent) or 0) + 1):
        message = f"{reader.location}: the size of {op.name} in dimension {dim} is negative or too large"
        reader.emit(Check(compare("ule", size, extent), message))
    return binary("arith.minsi", size, extent)


def _check_inside_view(
    reader: Reader, view: View, dim: int, offset: Scalar, size: Scalar, stride: Scalar, extent: Scalar
) -> None:
    for end in dict.fromkeys((offset, offset + (size - 1) * stride)):
        if check := view_check(end, extent, view.buffer.name, dim, reader.location):
            reader.emit(
                replace(check, condition=binary("arith.ori", check.condition, compare("eq", size, 0)))
            )


def _slice(reader: Reader, op: ir.Operation) -> View:
    return slice_of(reader, op, reader.view(op.operands[0]), op.result.type)


def _insert_slice(reader: Reader, op: ir.Operation) -> View:
    part, result = op.operands[0], reader.updated(op.operands[1], op.result)
    reader.copy(reader.view(part), slice_of(reader, op, result, part.type))
    return result


def _only_drops_units(groups: Sequence[Sequence[int]], shape: Indices) -> bool:
    return all(sum(as_integer(shape[dim]) != 1 for dim in group) <= 1 for group in groups)


def _expand(reader: Reader, op: ir.Operation) -> View:
    shape = mixed(reader, integers(op, "static_output_shape"), list(op.operands[1:]))
    return _expanded(reader, reader.view(op.operands[0]), reassociation(op), shape, op.result)


def _expanded(
    reader: Reader, source: View, groups: Sequence[Sequence[int]], shape: Indices, result: ir.Value
) -> View:
    view = source.expanded(groups, shape)
    if not is_tensor(result) or _only_drops_units(groups, shape):
        return view
    # As a view, it would hide a matrix product behind compound subscripts.
    return reader.materialise(view, reader.module.name(result))


def _collapse(reader: Reader, op: ir.Operation) -> View:
    return _collapsed(reader, reader.view(op.operands[0]), reassociation(op), op.result)


def _collapsed(reader: Reader, source: View, groups: Sequence[Sequence[int]], result: ir.Value) -> View:
    view = source.collapsed(groups)
    if not is_tensor(result) or _only_drops_units(groups, source.shape):
        return view
    target = reader.declare_result(result, view.shape)
    reader.copy(source, target.expanded(groups, source.shape))
    return target


def _reshape(reader: Reader, op: ir.Operation) -> View:
    source, type = reader.view(op.operands[0]), op.result.type
    if not (type.has_rank and type.has_static_shape):
        raise Irregular(f"the shape that {op.name} gives depends on values at run time")
    flat = _collapsed(reader, source, [range(len(source.shape))], op.result)
    return _expanded(reader, flat, [range(type.rank)], tuple(map(constant, type.shape)), op.result)


def _reinterpret(reader: Reader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    if not source.plain or "strided" in str(op.operands[0].type):
        raise Irregular(f"{op.name} depends on how a view lies in memory")
    (offset,), sizes, strides = (
        mixed(reader, integers(op, f"static_{name}"), values)
        for name, values in zip(("offsets", "sizes", "strides"), segments(op)[1:], strict=True)
    )
    flat = source.collapsed([range(len(source.shape))])
    return flat.through(sizes, lambda at: [sum((i * by for i, by in zip(at, strides, strict=True)), offset)])


def _transpose(reader: Reader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    order = [dim.position for dim in op.attributes["permutation"].value.results]
    shape = [source.shape[dim] for dim in order]
    return source.through(shape, lambda at: [at[order.index(dim)] for dim in range(len(order))])


def padded(reader: Reader, source: View, low: Indices, shape: Indices, value: Scalar) -> View:
    if not source.plain:
        source = reader.materialise(source.fixed(), source.buffer.name)
    shifted = source.through(
        shape, lambda at: [index - before for index, before in zip(at, low, strict=True)]
    )
    return replace(shifted, padding=value)


def _pad(reader: Reader, op: ir.Operation) -> View:
    source, block = reader.view(op.operands[0]), op.regions[0].blocks[0]
    low, high = (
        mixed(reader, integers(op, name), values)
        for name, values in zip(("static_low", "static_high"), segments(op)[1:], strict=True)
    )
    extents = [before + extent + after for before, extent, after in zip(low, source.shape, high, strict=True)]
    shape = known_shape(op.result, extents)
    probes = [Variable("index", "probe") for _ in shape]
    with reader.nested() as effects:
        (value,) = reader.read_block(block, probes)
    assert isinstance(value, Scalar)
    if not effects and value.leaves.isdisjoint(probes):
        return padded(reader, source, low, shape, value)
    result = generated(reader, op, shape)
    reader.copy(source, result.shifted(low, source.shape))
    return result


def known_shape(value: ir.Value, extents: Sequence[Scalar]) -> Indices:
    """The extents that the value's type states, and the given ones where it is silent."""
    return tuple(
        extent if stated < 0 else constant(stated)
        for stated, extent in zip(value.type.shape, extents, strict=True)
    )


def generated(reader: Reader, op: ir.Operation, shape: Indices) -> View:
    """The tensor whose elements the op's region computes from their indices."""
    result = reader.declare_result(op.result, shape)
    with reader.loops(shape) as indices:
        (value,) = reader.read_block(op.regions[0].blocks[0], indices)
        assert isinstance(value, Scalar)
        reader.store(result, indices, value)
    return result


def _concat(reader: Reader, op: ir.Operation) -> View:
    parts, dim = list(map(reader.view, op.operands)), op.attributes["dim"].value
    shape, offsets = list(parts[0].shape), [constant(0)] * len(parts[0].shape)
    shape[dim] = constant(sum(static([part.shape[dim] for part in parts])))
    result = reader.declare_result(op.result, shape)
    for part in parts:
        reader.copy(part, result.shifted(tuple(offsets), part.shape))
        offsets[dim] += part.shape[dim]
    return result


def _cast(reader: Reader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    if not op.result.type.has_rank:
        raise Irregular(f"{op.name} gives a value of unknown rank")
    shape = known_shape(op.result, source.shape)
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
