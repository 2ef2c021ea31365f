"""Numbers that differ between ranks: constant tables, which each rank indexes by its own number."""

import numpy as np
from mlir import ir
from mlir.dialects import arith, shard, tensor

from meshdsl.mlir.indices import DYNAMIC, Index, index
from meshdsl.support.element_types import Integers

GRID = "mesh"
"""The symbol of the payload's `shard.grid`."""


def table(values: Integers) -> ir.Attribute:
    type = ir.RankedTensorType.get(values.shape, ir.IndexType.get())
    return ir.DenseElementsAttr.get(np.ascontiguousarray(values, np.int64), type=type)


def look_up(values: Integers) -> ir.Value:
    """This rank's entry of a table."""
    rank, entries = shard.process_linear_index(GRID), table(values)
    return tensor.extract(arith.constant(entries.type, entries), [rank])


def per_rank(values: Integers) -> Index:
    """This rank's entry, which is a constant if all ranks agree."""
    return int(values[0]) if (values == values[0]).all() else look_up(values)


def columns(values: Integers) -> list[Index]:
    """This rank's row of a table."""
    return [per_rank(column) for column in values.T]


def offsets(values: Integers) -> list[Index]:
    """Like `columns`, but windows that lie a fixed distance apart share a table, so lowering can see that."""
    return [
        int(least) if not column.any() else arith.addi(look_up(column), index(int(least)))
        for column, least in zip((values - values.min(axis=0)).T, values.min(axis=0), strict=True)
    ]


def common_shape(sizes: Integers) -> list[int]:
    """The static shape of a table of each rank's sizes. A dimension in which ranks differ is dynamic."""
    return [int(column[0]) if (column == column[0]).all() else DYNAMIC for column in sizes.T]
