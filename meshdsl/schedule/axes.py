"""Check the axes and ranks that a directive names, and show them in messages."""

from collections.abc import Sequence

from meshdsl.errors import Error, Location, suggest
from meshdsl.schedule.directives import AUTO, Auto
from meshdsl.sharding.grid import Axes, Grid
from meshdsl.sharding.submesh import Submesh, ranks_in, submesh_of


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


def named_ranks(
    rank: int | Submesh | None, cut_axes: Sequence[str], grid: Grid, where: Location | None
) -> tuple[int, ...] | None:
    """Those that a directive keeps something on, while it cuts it along these axes. None for all."""
    if isinstance(rank, int):
        check_rank(rank, grid, where)
        return (rank,)
    check_axes([axis for axis, _ in rank or ()], grid, where)
    for axis, coordinate in rank or ():
        if not 0 <= coordinate < grid.axes[axis]:
            raise Error(
                f'the axis "{axis}" has no position {coordinate}. Give one from 0 to {grid.axes[axis] - 1}.',
                where,
            )
        if axis in cut_axes:
            raise Error(
                f'the ranks at {axis}={coordinate} can\'t share anything along "{axis}". '
                "Split along another axis, or leave that position out.",
                where,
            )
    return ranks_in(grid, rank or ())


def stated_rank(grid: Grid, ranks: tuple[int, ...] | None, is_cut: bool) -> int | Submesh | None:
    """What a directive calls these ranks. None if they are all, or have no name."""
    if ranks is None:
        return None
    return ranks[0] if len(ranks) == 1 and not is_cut else submesh_of(grid, ranks) or None


def show_axes(dim: Axes | Auto) -> str:
    return repr(dim if dim is AUTO or len(dim) > 1 else dim[0] if dim else None).replace("'", '"')
