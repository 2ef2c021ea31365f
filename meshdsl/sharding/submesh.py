"""Submeshes: the ranks at one position of some axes. Tensors and kernels there are cut along the others."""

import numpy as np

from meshdsl.sharding.grid import Axes, Grid

Submesh = tuple[tuple[str, int], ...]
"""Axes, each with the coordinate that the ranks share."""


def ranks_in(grid: Grid, submesh: Submesh) -> tuple[int, ...] | None:
    """None if that is all of them."""
    inside = np.ones(grid.size, bool)
    for axis, coordinate in submesh:
        inside &= grid.positions((axis,)) == coordinate
    return None if inside.all() else tuple(np.flatnonzero(inside).tolist())


def free_axes(grid: Grid, ranks: tuple[int, ...]) -> Axes:
    """Those along which the ranks differ."""
    return tuple(axis for axis in grid.axes if np.ptp(grid.positions((axis,))[list(ranks)]))


def submesh_of(grid: Grid, ranks: tuple[int, ...]) -> Submesh:
    """Empty if the ranks form none."""
    free = free_axes(grid, ranks)
    fixed = (axis for axis, extent in grid.axes.items() if extent > 1 and axis not in free)
    submesh = tuple((axis, int(grid.positions((axis,))[ranks[0]])) for axis in fixed)
    return submesh if ranks_in(grid, submesh) == ranks else ()


def show_ranks(grid: Grid, ranks: tuple[int, ...]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    return ", ".join(f"{axis}={at}" for axis, at in submesh_of(grid, ranks)) or f"{len(ranks)} ranks"
