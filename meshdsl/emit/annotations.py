"""The `shard` ops that annotate the payload with the plan."""

import numpy as np
from mlir import ir
from mlir.dialects import shard

from meshdsl.emit.rank_tables import GRID
from meshdsl.sharding.grid import Grid
from meshdsl.spmd.ir import SpmdValue


def declare_grid(grid: Grid) -> None:
    shard.grid(GRID, ir.DenseI64ArrayAttr.get(grid.shape or [1]))


def annotate(value: ir.Value, local: SpmdValue, grid: Grid, for_users: bool = False) -> ir.Operation:
    """A `shard.shard`, for the reader. The helpers use exact boxes, which `shard` can't always express."""
    axes, offsets = _split_axes(local, grid) if value.type.rank == len(local.tensor.shape) else ([[]], [])
    split_axes = ir.Attribute.parse(f"#shard<axisarray{axes}>")
    with ir.Location.name("sharding"):
        sharding = shard.sharding(GRID, split_axes, [], [], static_sharded_dims_offsets=offsets)
    return shard.ShardOp(value, sharding, annotate_for_users=for_users).operation


def _split_axes(local: SpmdValue, grid: Grid) -> tuple[list[list[int]], list[int]]:
    names, sharding = list(grid.axes), local.sharding
    if sharding and sharding.ranks is None:
        axes = [[names.index(axis) for axis in cut.axes] if cut else [] for cut in sharding.cuts]
        bounds = [
            [0, *cut.points, extent] for cut, extent in zip(sharding.cuts, sharding.shape, strict=True) if cut
        ]
        even = all(len(set(np.diff(each))) == 1 for each in bounds)
        # The verifier miscounts the offsets of a dimension that has several axes.
        return axes, [] if even or max(map(len, axes)) > 1 else [bound for each in bounds for bound in each]
    boxes = sharding.owned if sharding else local.storage.boxes
    axes = [[] for _ in local.tensor.shape]
    for number, axis in enumerate(names):
        groups = grid.groups((axis,))
        varies = [
            (np.ptp(boxes.low[groups, dim], axis=1) + np.ptp(boxes.high[groups, dim], axis=1)).any()
            for dim in range(len(axes))
        ]
        if any(varies):
            axes[varies.index(True)].append(number)
    return axes, []
