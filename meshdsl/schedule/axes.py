"""Check the axes and ranks that a directive names, and show them in messages."""

from collections.abc import Sequence

from meshdsl.errors import Error, Location, suggest
from meshdsl.schedule.directives import AUTO, Auto
from meshdsl.sharding.grid import Axes, Grid


def check_axes(axes: Sequence[str], grid: Grid, where: Location | None) -> None:
    for axis in axes:
        if axis not in grid.axes:
            raise Error(f'the mesh has no axis "{axis}". {suggest(axis, grid.axes)}', where)
        if axes.count(axis) > 1:
            raise Error(
                f'the axis "{axis}" is named twice. An axis can split only one thing at a time.', where
            )


def check_rank(rank: int, grid: Grid, where: Location | None) -> None:
    if not 0 <= rank < grid.size:
        raise Error(f"the mesh has no rank {rank}. Choose one from 0 to {grid.size - 1}.", where)


def show_axes(dim: Axes | Auto) -> str:
    return repr(dim if dim is AUTO or len(dim) > 1 else dim[0] if dim else None).replace("'", '"')
