"""Shardings: which box of a tensor each rank owns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from meshdsl.sharding.boxes import Box, Boxes
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.grid import Axes, Grid
from meshdsl.support.display import Plottable


@dataclass(frozen=True)
class Sharding(Plottable):
    """A cut, or none, for each dimension. The axes that no cut names hold replicas."""

    grid: Grid
    shape: tuple[int, ...]
    cuts: tuple[Cut | None, ...]
    ranks: tuple[int, ...] | None = None
    """The only ranks that own anything, if not all do."""
    open: tuple[int, ...] = field(default=(), compare=False)
    """The dimensions that an import left open. `mesh.shard` leaves those with no cut to the planner."""

    @classmethod
    def replicated(cls, grid: Grid, shape: tuple[int, ...]) -> "Sharding":
        return cls(grid, shape, (None,) * len(shape))

    @property
    def axes(self) -> Axes:
        return tuple(axis for cut in self.cuts if cut for axis in cut.axes)

    @cached_property
    def owned(self) -> Boxes:
        return cut_boxes(self.grid, tuple(map(range, self.shape)), self.cuts, self.ranks)

    @property
    def boxes(self) -> tuple[Box, ...]:
        """For each rank, one range a dimension."""
        return tuple(self.owned)

    # The notations build on this class, and few programs need them, so they are imported when called.

    @staticmethod
    def from_hlo(text: str, mesh: Grid | None = None, shape: Sequence[Any] | None = None) -> Any:
        """From XLA's text, whose devices are ranks. A tuple gives a tuple, and takes a shape for each.

        Like every import it keeps its source's cuts. Without a shape it has no boxes, but `mesh.shard`
        takes it and it can be exported.
        """
        from meshdsl.sharding.notations import hlo, importing

        return importing.imported(hlo.parse(text), mesh, shape)

    @staticmethod
    def from_shardy(text: str, mesh: Grid | None = None, shape: Sequence[Any] | None = None) -> Any:
        """From `#sdy.sharding<…>`. Its mesh is inlined, or an `sdy.mesh` before it, or else `mesh`."""
        from meshdsl.sharding.notations import importing, shardy

        return importing.imported(shardy.parse(text), mesh, shape)

    @staticmethod
    def from_partition_spec(
        spec: object, mesh: Grid | None = None, shape: Sequence[int] | None = None
    ) -> Any:
        """From JAX's `PartitionSpec` or `NamedSharding`, or a spec's text, or a tuple of its entries."""
        from meshdsl.sharding.notations import importing, partition_spec

        return importing.imported(partition_spec.parse(spec), mesh, shape)

    @staticmethod
    def from_dtensor(placements: object, mesh: Grid | None = None, shape: Sequence[int] | None = None) -> Any:
        """From PyTorch's placements, one for each axis of the mesh, or from their text."""
        from meshdsl.sharding.notations import dtensor, importing

        return importing.imported(dtensor.parse(placements), mesh, shape)

    def to_hlo(self) -> str:
        """With an explicit list of ranks. Any export that would change an element's owner is refused."""
        from meshdsl.sharding.notations import hlo

        return hlo.write(self)

    def to_shardy(self, symbol: str | None = None) -> str:
        """With the mesh inlined, or referred to as `@symbol`."""
        from meshdsl.sharding.notations import shardy

        return shardy.write(self, None if symbol is None else str(symbol).removeprefix("@"))

    def to_partition_spec(self) -> Any:
        """For a JAX mesh with the same axes, whose devices are placed as `mesh.ranks`."""
        from meshdsl.sharding.notations import partition_spec

        return partition_spec.write(self)

    def to_dtensor(self) -> tuple[Any, ...]:
        """The placements for a `DeviceMesh` of `mesh.ranks`."""
        from meshdsl.sharding.notations import dtensor

        return dtensor.write(self)

    def _picture(self) -> tuple[object, ...]:
        return "tiles", self

    def __str__(self) -> str:
        dims = ", ".join(
            f"{extent}@{'×'.join(cut.axes)}" if cut else str(extent)
            for extent, cut in zip(self.shape, self.cuts, strict=True)
        )
        if self.ranks is None:
            return f"[{dims}]"
        where = f"rank {self.ranks[0]}" if len(self.ranks) == 1 else f"{len(self.ranks)} ranks"
        return f"[{dims}] on {where}"

    def __repr__(self) -> str:
        return f"Sharding({self})"


@lru_cache(maxsize=256)
def cut_boxes(grid: Grid, whole: Box, cuts: tuple[Cut | None, ...], ranks: tuple[int, ...] | None) -> Boxes:
    """Each rank's piece of a box."""
    low = np.empty((grid.size, len(whole)), dtype=np.int64)
    high = np.empty_like(low)
    for dim, (span, cut) in enumerate(zip(whole, cuts, strict=True)):
        if cut:
            starts, stops = cut.pieces(span.start, span.stop)
            positions = grid.positions(cut.axes)
            low[:, dim], high[:, dim] = starts[positions], stops[positions]
        else:
            low[:, dim], high[:, dim] = span.start, span.stop
    boxes = Boxes(low, high)
    return boxes if ranks is None else boxes.only(np.isin(np.arange(grid.size), ranks))
