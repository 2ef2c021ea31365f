"""Builders for names, types, regions, tensors and linalg ops."""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, zip_longest

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from meshdsl.mlir.indices import Index


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    types: Sequence[ir.Type] = (),
    /,
    regions: int = 0,
    **attributes: ir.Attribute,
) -> ir.Operation:
    """Builds an op by name: for names that are data, and for dialects without bindings, such as `mpi`."""
    return ir.Operation.create(name, list(types), list(operands), attributes, regions=regions).operation


def mark(op: ir.Operation, name: str) -> None:
    """Sets a unit attribute."""
    op.attributes[name] = ir.UnitAttr.get()


def identifier(name: str) -> str:
    """Reduces any text to the characters that a symbol or an SSA name may have."""
    return re.sub(r"[^A-Za-z0-9_.]+", "_", name).strip("_.") or "unnamed"


def unique_name(name: str, taken: Container[str], suffixes: Iterator[int] | None = None) -> str:
    """An identifier, with a number if that is needed. A caller can keep `suffixes`, to try each only once."""
    stem = name = identifier(name)
    suffixes = suffixes or count(2)
    while name in taken:
        name = f"{stem}.{next(suffixes)}"
    return name


def named(name: str) -> ir.Location:
    """The location of values that print as `%name`."""
    name = identifier(name)
    return ir.Location.name(name if name[0].isalpha() else f"v{name}")


@contextmanager
def inside(block: ir.Block, names: Sequence[str] = ()) -> Iterator[list[ir.Value]]:
    """Builds at the end of a block, and yields its arguments, which print as `names`.

    The location is unknown inside, so that the ops there don't inherit the name of the block's owner.
    """
    for argument, name in zip_longest(block.arguments, names):
        argument.set_location(ir.Location.unknown() if name is None else named(name))
    with ir.InsertionPoint(block), ir.Location.unknown():
        yield list(block.arguments)


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def as_type(type: str | ir.Type) -> ir.Type:
    return ir.Type.parse(type) if isinstance(type, str) else type


def tensor_type(shape: Sequence[int], element: str | ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), as_type(element))


def empty(sizes: Sequence[Index], element: str | ir.Type) -> ir.Value:
    return tensor.empty(sizes, as_type(element))


def cast(value: ir.Value, type: ir.Type) -> ir.Value:
    """A `tensor.cast`, unless the value has the type already."""
    return value if value.type == type else tensor.cast(type, value)


def convert_float(value: ir.Value, type: ir.Type) -> ir.Value:
    """An `arith.extf` or `arith.truncf` of a scalar or a vector, unless the value has the type already."""
    if value.type == type:
        return value
    widens = element_type(value.type).width < element_type(type).width
    return (arith.extf if widens else arith.truncf)(type, value)


def fill(value: ir.Value, target: ir.Value) -> ir.Value:
    """A `linalg.fill` of a tensor."""
    return _with_builtin_region(linalg.FillOp([target.type], [value], [target])).result


def copy_into(source: ir.Value, target: ir.Value) -> ir.Operation:
    """A `linalg.copy` of tensors or of memrefs."""
    return _with_builtin_region(linalg.CopyOp(_result_types([target]), [source], [target]))


def generic(
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    maps: Sequence[ir.AffineMap],
    is_reduction: Sequence[bool],
) -> ir.Operation:
    """A `linalg.generic` on tensors or memrefs. Its block has its arguments, and no ops yet."""
    iterators = ["reduction" if each else "parallel" for each in is_reduction]
    op = linalg.GenericOp(_result_types(outputs), list(inputs), list(outputs), list(maps), iterators)
    op.region.blocks.append(*(element_type(each.type) for each in op.operands))
    return op.operation


def reduce_layers(stacks: Sequence[ir.Value], totals: Sequence[ir.Value]) -> ir.Operation:
    """A `generic` that reduces the first dimension of its inputs."""
    rank = stacks[0].type.rank
    maps = [ir.AffineMap.get_minor_identity(rank, each.type.rank) for each in (*stacks, *totals)]
    return generic(stacks, totals, maps, [loop == 0 for loop in range(rank)])


def element_type(type: ir.Type) -> ir.Type:
    """A scalar type is its own element type."""
    return type.element_type if isinstance(type, ir.ShapedType) else type


def _result_types(outputs: Sequence[ir.Value]) -> list[ir.Type]:
    return [each.type for each in outputs if isinstance(each.type, ir.RankedTensorType)]


def _with_builtin_region(op: ir.OpView) -> ir.Operation:
    linalg.fill_builtin_region(op.operation)
    return op.operation
