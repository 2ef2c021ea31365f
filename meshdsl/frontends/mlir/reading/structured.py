"""Ops of `linalg`, as the loop nests that define them."""

from dataclasses import replace
from functools import partial

from mlir import ir
from mlir.dialects import linalg

from meshdsl.frontends.mlir.locations import FUSED
from meshdsl.frontends.mlir.reading.attributes import affine_value, integers, mixed, printed, segments
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader, is_tensor
from meshdsl.graph.analysis.reductions import identity, zero
from meshdsl.graph.building.movement import padded
from meshdsl.graph.building.views import Indices, Irregular, View
from meshdsl.graph.statements import For, NamedOp
from meshdsl.mlir.traversal import terminator
from meshdsl.scalar.expressions import Scalar, apply, binary, constant


def _structured(reader: MlirReader, op: ir.Operation) -> list[View]:
    if not op.regions or (attribute := linalg.get_indexing_maps(op)) is None:
        raise Irregular(f"{op.name} has no description as a kernel")
    maps, block = [each.value for each in attribute], op.regions[0].blocks[0]
    operands = [reader.lowered[operand] for operand in op.operands]
    first_output = len(operands) - len(terminator(block).operands)
    outputs = [reader.view(operand) for operand in op.operands[first_output:]]
    if FUSED in op.attributes and (name := reader.module.name(op.result)) not in reader.kept:
        *inputs, output = map(reader.view, op.operands)
        element_at = partial(_element, reader, block, inputs, maps, output.buffer.element)
        return [reader.formula(name, output.shape, output.buffer.element, element_at)]
    if op.results:
        outputs = [
            reader.updated(start, result)
            if reader.is_tile(view, op)
            else reader.duplicate(view, reader.module.name(result))
            for view, start, result in zip(outputs, op.operands[first_output:], op.results, strict=True)
        ]
    operands[first_output:] = outputs

    extents: dict[int, Scalar] = {}
    for operand, access in zip(operands, maps, strict=True):
        for dim, expression in enumerate(access.results):
            if isinstance(expression, ir.AffineDimExpr) and isinstance(operand, View):
                extent = operand.shape[dim]
                reader.check_agree([extents.setdefault(expression.position, extent)], [extent])

    outer_indices = reader.linalg_indices
    shape = [extents[loop] for loop in range(len(extents))]
    with reader.loops(shape, reader.module.loop_names(op)) as indices:
        reader.linalg_indices = indices
        subscripts = [tuple(affine_value(each, indices) for each in access.results) for access in maps]
        arguments = [
            reader.load(operand, at) if isinstance(operand, View) else operand
            for operand, at in zip(operands, subscripts, strict=True)
        ]
        values = reader.read_block(block, arguments[: len(block.arguments)])
        for output, at, value in zip(outputs, subscripts[first_output:], values, strict=True):
            assert isinstance(value, Scalar)
            reader.store(output, at, value)
    reader.linalg_indices = outer_indices

    if op.name != "linalg.generic" and indices and isinstance(nest := reader.statements[-1], For):
        reader.statements[-1] = replace(nest, named=NamedOp(op.name, printed(op), tuple(subscripts)))
    return outputs if op.results else []


def _element(
    reader: MlirReader, block: ir.Block, inputs: list[View], maps: list[ir.AffineMap], type: str, at: Indices
) -> Scalar:
    """One element of a generic op that was raised from a `tensor.generate`."""
    position = dict(zip((each.position for each in maps[-1].results), at, strict=True))
    indices = tuple(position[loop] for loop in range(len(at)))
    arguments = [
        reader.load(view, [affine_value(each, indices) for each in access.results])
        for view, access in zip(inputs, maps, strict=False)
    ]
    outer_indices, reader.linalg_indices = reader.linalg_indices, indices
    (value,) = reader.read_block(block, [*arguments, zero(type)])
    reader.linalg_indices = outer_indices
    assert isinstance(value, Scalar)
    return value


def _softmax(reader: MlirReader, op: ir.Operation) -> list[View]:
    source, dim = reader.view(op.operands[0]), op.attributes["dimension"].value
    element, name = source.buffer.element, reader.module.name(op.results[0]) if op.results else "softmax"

    def without(indices: Indices) -> Indices:
        return indices[:dim] + indices[dim + 1 :]

    def reduced(view: View, combiner: str, label: str) -> View:
        start = identity(combiner, element)
        total = reader.generate(f"{name}.{label}", without(view.shape), element, lambda _: start)
        with reader.loops(view.shape) as at:
            term = reader.load(view, at)
            reader.store(total, without(at), binary(combiner, term, reader.load(total, without(at))))
        return total

    largest = reduced(source, "arith.maxnumf", "max")
    powers = reader.declare(f"{name}.exp", source.shape, element)
    with reader.loops(source.shape) as at:
        shifted = binary("arith.subf", reader.load(source, at), reader.load(largest, without(at)))
        reader.store(powers, at, apply("math.exp", [shifted], element))
    sums = reduced(powers, "arith.addf", "sum")
    result = _destination(reader, op, source.shape)
    with reader.loops(source.shape) as at:
        quotient = binary("arith.divf", reader.load(powers, at), reader.load(sums, without(at)))
        reader.store(result, at, quotient)
    return [result] if op.results else []


def _destination(reader: MlirReader, op: ir.Operation, shape: Indices) -> View:
    return (
        reader.declare_result(op.results[0], shape)
        if is_tensor(op.operands[1])
        else reader.view(op.operands[1])
    )


def _tiling(
    reader: MlirReader, op: ir.Operation, sizes: list[ir.Value], rank: int
) -> tuple[list[int], dict[int, Scalar]]:
    """The order of the outer dimensions, and the tile size of each dimension that has one."""
    tiles = reader.scalars(mixed(integers(op, "static_inner_tiles"), sizes))
    order = integers(op, "outer_dims_perm") or list(range(rank))
    return order, dict(zip(integers(op, "inner_dims_pos"), tiles, strict=True))


def _pack(reader: MlirReader, op: ir.Operation) -> list[View]:
    _, _, padding, sizes = segments(op)
    source = reader.view(op.operands[0])
    order, tiles = _tiling(reader, op, sizes, len(source.shape))
    if padding:
        source = padded(reader, source, (constant(0),) * len(order), source.shape, reader.scalar(padding[0]))
    result = _destination(reader, op, reader.view(op.operands[1]).shape)
    with reader.loops(result.shape) as at:
        outer, inner = dict(zip(order, at, strict=False)), dict(zip(tiles, at[len(order) :], strict=True))
        where = [
            outer[dim] * tiles[dim] + inner[dim] if dim in tiles else outer[dim] for dim in sorted(order)
        ]
        reader.store(result, at, reader.load(source, where))
    return [result] if op.results else []


def _unpack(reader: MlirReader, op: ir.Operation) -> list[View]:
    result = _destination(reader, op, reader.view(op.operands[1]).shape)
    order, tiles = _tiling(reader, op, list(op.operands[2:]), len(result.shape))
    with reader.loops(result.shape) as at:
        where = [at[dim] // tiles.get(dim, 1) for dim in order] + [
            at[dim] % tile for dim, tile in tiles.items()
        ]
        reader.store(result, at, reader.load(reader.view(op.operands[0]), where))
    return [result] if op.results else []


HANDLERS: dict[str, Handler] = {
    "linalg": _structured,
    "linalg.index": lambda reader, op: reader.linalg_indices[int(op.attributes["dim"].value)],
    "linalg.softmax": _softmax,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
}
