"""Ops that make tensors and memrefs, or that read and write their elements."""

from collections.abc import Sequence
from functools import partial

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.locations import FUSED
from meshdsl.frontends.mlir.reading.attributes import gather_address, integers, mixed
from meshdsl.frontends.mlir.reading.elementwise import constant_view
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader
from meshdsl.graph.building.builder import storable
from meshdsl.graph.building.views import Indices, View, flatten, static
from meshdsl.graph.statements import Buffer
from meshdsl.scalar.expressions import Scalar, apply, as_index, binary, compare, constant, select

_ATOMIC_KINDS = ("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxsi", "maxui",
                 "minimumf", "minnumf", "minsi", "minui", "mulf", "muli", "ori", "xori")  # fmt: skip


def _shape(reader: MlirReader, op: ir.Operation, first_size: int = 0) -> Indices:
    sizes = [each for each in op.operands[first_size:] if str(each.type) == "index"]
    return reader.scalars(mixed(op.result.type.shape, sizes))


def _allocate(reader: MlirReader, op: ir.Operation) -> View:
    sources = [operand for operand in op.operands if isinstance(operand.type, ir.RankedTensorType)]
    if sources:
        return reader.view(sources[0])
    return reader.declare_result(op.result, _shape(reader, op))


def _splat(reader: MlirReader, op: ir.Operation) -> View:
    value, shape = reader.scalar(op.operands[0]), _shape(reader, op, first_size=1)
    return reader.fill(reader.declare_result(op.result, shape), lambda _: value)


def _generate(reader: MlirReader, op: ir.Operation) -> View:
    name, element = reader.module.name(op.result), str(op.result.type.element_type)
    make = reader.formula if FUSED in op.attributes and name not in reader.kept else reader.generate
    return make(name, _shape(reader, op), element, partial(reader.region_scalar, op))


def _from_elements(reader: MlirReader, op: ir.Operation) -> View:
    result = reader.declare_result(op.result, tuple(map(constant, op.result.type.shape)))
    if values := reader.scalars(op.operands):
        with reader.loops(result.shape) as indices:
            chosen = values[0]
            for position, value in enumerate(values[1:], start=1):
                chosen = select(compare("eq", flatten(indices, result.shape), position), value, chosen)
            reader.store(result, indices, chosen)
    return result


def _bitcast(reader: MlirReader, op: ir.Operation) -> View:
    source = reader.view(op.operands[0])
    result = reader.declare_result(op.result, source.shape)
    signed = any(view.buffer.element[0] in "su" for view in (source, result))
    name = "builtin.unrealized_conversion_cast" if signed else "arith.bitcast"
    return reader.fill(result, lambda at: apply(name, [reader.load(source, at)], result.buffer.element))


def _checked(reader: MlirReader, array: ir.Value, indices: Sequence[Scalar]) -> Sequence[Scalar]:
    reader.check_indices(reader.view(array), indices, reader.module.name(array))
    return indices


def _element(reader: MlirReader, operands: Sequence[ir.Value]) -> tuple[View, Sequence[Scalar]]:
    """From an array and its indices."""
    return reader.view(operands[0]), _checked(reader, operands[0], reader.scalars(operands[1:]))


def _insert(reader: MlirReader, op: ir.Operation) -> View:
    result = reader.updated(op.operands[1], op.result)
    reader.store(result, reader.scalars(op.operands[2:]), reader.scalar(op.operands[0]))
    return result


def _store(reader: MlirReader, op: ir.Operation) -> None:
    reader.store(*_element(reader, op.operands[1:]), reader.scalar(op.operands[0]))


def _atomic(reader: MlirReader, op: ir.Operation) -> Scalar:
    value, (view, indices) = reader.scalar(op.operands[0]), _element(reader, op.operands[1:])
    kind, old = _ATOMIC_KINDS[op.attributes["kind"].value], reader.load(view, indices)
    reader.store(view, indices, value if kind == "assign" else binary(f"arith.{kind}", old, value))
    return old


def _generic_atomic(reader: MlirReader, op: ir.Operation) -> Scalar:
    view, indices = _element(reader, op.operands)
    old = reader.load(view, indices)
    reader.store(view, indices, reader.region_scalar(op, [old]))
    return old


def _addressed(
    reader: MlirReader, table: View, coordinates: View, dims: list[int], at: Indices
) -> list[Scalar]:
    """The element of the table that a gather or a scatter pairs with the element `at` of its other side."""
    batch = at[: len(coordinates.shape) - 1]
    keys = [as_index(reader.load(coordinates, (*batch, constant(n)))) for n in range(len(dims))]
    return gather_address(len(table.shape), dims, keys, at[len(batch) :])


def _gather(reader: MlirReader, op: ir.Operation) -> View:
    table, coordinates = map(reader.view, op.operands)
    dims, batch = integers(op, "gather_dims"), coordinates.shape[:-1]
    rest = [constant(1) if dim in dims else extent for dim, extent in enumerate(table.shape)]
    if op.result.type.rank < len(batch) + len(rest):
        rest = [extent for dim, extent in enumerate(rest) if dim not in dims]
    result = reader.declare_result(op.result, (*batch, *rest))
    with reader.loops(result.shape) as at:
        where = _checked(reader, op.operands[0], _addressed(reader, table, coordinates, dims, at))
        reader.store(result, at, reader.load(table, where))
    return result


def _scatter(reader: MlirReader, op: ir.Operation) -> View:
    updates, coordinates = reader.view(op.operands[0]), reader.view(op.operands[2])
    table = reader.updated(op.operands[1], op.result)
    with reader.loops(updates.shape) as at:
        where = _addressed(reader, table, coordinates, integers(op, "scatter_dims"), at)
        reader.store(table, where, reader.load(updates, at))
    return table


def _global(reader: MlirReader, op: ir.Operation) -> View:
    name = op.attributes["name"].value
    declaration = reader.module.symbols[name]
    if "initial_value" not in declaration.attributes:
        raise Error(f'the global "{name}" is external. Pass it as an argument.', reader.location)
    if "= uninitialized" in declaration.get_asm(large_elements_limit=1, use_local_scope=True):
        shape, element = tuple(op.result.type.shape), storable(str(op.result.type.element_type))
        buffer = Buffer.of_shape(name, shape, element, reader.location)
        return View.of(reader.scratch_globals.setdefault(name, buffer))
    view = constant_view(reader, name, declaration, "initial_value", op.result.type)
    reader.read_only.add(view.buffer)
    return view


def _snapshot(reader: MlirReader, op: ir.Operation) -> View:
    return reader.duplicate(reader.view(op.operands[0]), reader.module.name(op.result))


def _materialise_in(reader: MlirReader, op: ir.Operation) -> View | None:
    if op.results:
        return reader.view(op.operands[0])
    source, target = map(reader.view, op.operands)
    if source.plain and target.plain and op.parent == reader.module.entry:
        # A copy would keep the memref's old contents alive, so nothing could have been updated in place.
        reader.check_agree(source.shape, target.shape)
        reader.assign([target], [source])
    else:
        reader.copy(source, target)
    return None


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(
        ("tensor.empty", "memref.alloc", "memref.alloca", "bufferization.alloc_tensor"), _allocate
    ),
    **dict.fromkeys(("memref.dealloc", "memref.prefetch", "bufferization.dealloc_tensor"), lambda *_: None),
    **dict.fromkeys(
        ("tensor.extract", "memref.load"),
        lambda reader, op: reader.load(*_element(reader, op.operands)),
    ),
    **dict.fromkeys(
        ("tensor.dim", "memref.dim"),
        lambda reader, op: reader.view(op.operands[0]).shape[static(reader.scalars(op.operands[1:]))[0]],
    ),
    **dict.fromkeys(
        ("tensor.rank", "memref.rank"), lambda reader, op: constant(len(reader.view(op.operands[0]).shape))
    ),
    **dict.fromkeys(("bufferization.to_tensor", "bufferization.to_buffer", "bufferization.clone"), _snapshot),
    "bufferization.materialize_in_destination": _materialise_in,
    "tensor.splat": _splat,
    "tensor.from_elements": _from_elements,
    "tensor.generate": _generate,
    "tensor.bitcast": _bitcast,
    "tensor.insert": _insert,
    "tensor.gather": _gather,
    "tensor.scatter": _scatter,
    "memref.store": _store,
    "memref.atomic_rmw": _atomic,
    "memref.generic_atomic_rmw": _generic_atomic,
    "memref.copy": lambda reader, op: reader.copy(*map(reader.view, op.operands)),
    "memref.get_global": _global,
}
