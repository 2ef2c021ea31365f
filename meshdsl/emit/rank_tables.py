"""Numbers that differ between ranks: constant tables, which each rank indexes by its own number."""

import numpy as np
from mlir import ir
from mlir.dialects import arith, shard, tensor

from meshdsl.mlir.attributes import GRID
from meshdsl.mlir.build import named
from meshdsl.mlir.indices import DYNAMIC, Index
from meshdsl.support.element_types import Integers


def table(values: Integers, name: str) -> ir.Value:
    type = ir.RankedTensorType.get(values.shape, ir.IndexType.get())
    with named(name):
        return arith.constant(
            type, ir.DenseElementsAttr.get(np.ascontiguousarray(values, np.int64), type=type)
        )


def per_rank(values: Integers, name: str) -> Index:
    """This rank's entry of a table, which is a constant if all ranks agree."""
    if (values == values[0]).all():
        return int(values[0])
    with named("rank"):
        rank = shard.process_linear_index(GRID)
    with named(name):
        return tensor.extract(table(values, f"{name}s"), [rank])


def columns(values: Integers, name: str) -> list[Index]:
    """This rank's row of a table."""
    return [per_rank(column, name) for column in values.T]


def common_shape(sizes: Integers) -> list[int]:
    """The static shape of a table of each rank's sizes. A dimension in which ranks differ is dynamic."""
    return [int(column[0]) if (column == column[0]).all() else DYNAMIC for column in sizes.T]
