"""Small builders for the ops that all of the emitted IR is made of."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg, tensor

from meshdsl.mlir.index_values import DYNAMIC, Number, index
from meshdsl.support.element_types import Integers

GRID = "mesh"


def op(
    name: str,
    operands: Sequence[ir.Value] = (),
    types: Sequence[ir.Type] = (),
    attributes: Mapping[str, ir.Attribute] | None = None,
    regions: int = 0,
) -> ir.Operation:
    return ir.Operation.create(
        name, list(types), list(operands), dict(attributes or {}), regions=regions
    ).operation


def units(*names: str) -> dict[str, ir.Attribute]:
    return {name: ir.UnitAttr.get() for name in names}


def named(name: str) -> ir.Location:
    """Ops that are built at this location print their results under the name."""
    return ir.Location.name(name if name[:1].isalpha() else f"v{name}")


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "_", name).strip("_.") or "unnamed"


@contextmanager
def region(
    owner: ir.Operation, number: int, types: Sequence[ir.Type], names: Sequence[str] = ()
) -> Iterator[list[ir.Value]]:
    """Builds a region's block, and gives its arguments."""
    locations = [named(identifier(name)) for name in names] or [ir.Location.unknown()] * len(types)
    block = ir.Block.create_at_start(owner.regions[number], list(types), locations)
    with ir.InsertionPoint(block), ir.Location.unknown():
        yield list(block.arguments)


def table(values: Integers) -> ir.Attribute:
    type = ir.RankedTensorType.get(values.shape, ir.IndexType.get())
    return ir.DenseElementsAttr.get(np.ascontiguousarray(values, np.int64), type=type)


def look_up(values: Integers) -> ir.Value:
    """This rank's entry of a table."""
    rank = op(
        "shard.process_linear_index", (), [ir.IndexType.get()], {"grid": ir.FlatSymbolRefAttr.get(GRID)}
    )
    entries = table(values)
    return tensor.extract(arith.constant(entries.type, entries), [rank.result])


def per_rank(values: Integers) -> Number:
    """This rank's entry, which is a constant if all ranks agree."""
    return int(values[0]) if (values == values[0]).all() else look_up(values)


def columns(values: Integers) -> list[Number]:
    return [per_rank(column) for column in values.T]


def offsets(values: Integers) -> list[Number]:
    """Like `columns`, but windows that lie a fixed distance apart share a table, so lowering can see that."""
    return [
        int(least) if not column.any() else arith.addi(look_up(column), index(int(least)))
        for column, least in zip((values - values.min(axis=0)).T, values.min(axis=0), strict=True)
    ]


def extents(sizes: Sequence[Number] | Integers) -> list[int]:
    """The static shape of some sizes, or of a table with each rank's sizes."""
    if isinstance(sizes, np.ndarray):
        return [int(column[0]) if (column == column[0]).all() else DYNAMIC for column in sizes.T]
    return [size if isinstance(size, int) else DYNAMIC for size in sizes]


def tensor_type(shape: Sequence[int], element: str | ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(
        list(shape), ir.Type.parse(element) if isinstance(element, str) else element
    )


def empty(sizes: Sequence[Number], element: str | ir.Type) -> ir.Value:
    dynamic = [size for size in sizes if not isinstance(size, int)]
    return op("tensor.empty", dynamic, [tensor_type(extents(sizes), element)]).result


def fill(value: ir.Value, target: ir.Value) -> ir.Value:
    return _write_into("linalg.fill", value, target)


def copy(source: ir.Value, target: ir.Value) -> ir.Value:
    return _write_into("linalg.copy", source, target)


def _write_into(name: str, source: ir.Value, target: ir.Value) -> ir.Value:
    segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1])}
    built = op(name, [source, target], [target.type], segments, regions=1)
    linalg.fill_builtin_region(built)
    return built.result


def cast(value: ir.Value, type: ir.Type) -> ir.Value:
    return value if value.type == type else tensor.cast(type, value)


def subset(
    name: str,
    values: Sequence[ir.Value],
    type: ir.Type,
    offsets: Sequence[Number],
    sizes: Sequence[Number],
    strides: Sequence[Number],
) -> ir.Value:
    """An op with offsets, sizes and strides, each of them static where it can be."""
    lists = {"static_offsets": offsets, "static_sizes": sizes, "static_strides": strides}
    dynamic = [[each for each in numbers if not isinstance(each, int)] for numbers in lists.values()]
    attributes = {key: ir.DenseI64ArrayAttr.get(extents(numbers)) for key, numbers in lists.items()}
    attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([1] * len(values) + list(map(len, dynamic)))
    return op(name, [*values, *(each for numbers in dynamic for each in numbers)], [type], attributes).result
