"""Cuts of which each position takes only a slice of its piece, as in one microbatch of a pipeline."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from meshdsl.sharding.cuts import Cut
from meshdsl.support.element_types import Integers


@dataclass(frozen=True)
class SlicedCut(Cut):
    """Nobody has the rest, so a tensor that is cut like this exists only in part, and keeps its indices."""

    slices: tuple[range, ...] = field(kw_only=True)
    """One for each position. Without axes there is one position."""

    @classmethod
    def parts_of(cls, cut: Cut | None, extent: int, count: int) -> list[Self]:
        """So many cuts, which share each piece of this one as `numpy.array_split` does."""
        cut = cut or Cut((), ())
        starts, stops = cut.pieces(0, extent)
        size, extra = np.divmod(stops - starts, count)
        bounds = [(starts + part * size + np.minimum(part, extra)).tolist() for part in range(count + 1)]
        return [
            cls(cut.axes, cut.points, cut.descending, slices=tuple(map(range, *bounds[part : part + 2])))
            for part in range(count)
        ]

    @property
    def whole(self) -> Cut | None:
        return Cut(self.axes, self.points, self.descending) if self.axes else None

    def __str__(self) -> str:
        return str(self.whole or "")

    def pieces(self, begin: int, end: int) -> tuple[Integers, Integers]:
        starts, stops = np.clip([(each.start, each.stop) for each in self.slices], begin, end).T
        return starts, stops

    def clipped(self, extent: int) -> Self:
        return self

    def mapped(self, scale: int, offset: int, divisor: int) -> Self:
        def moved(point: int) -> int:
            return -(-(scale * point + offset) // divisor)

        slices = tuple(range(moved(each.start), moved(each.stop)) for each in self.slices)
        return replace(self, points=tuple(map(moved, self.points)), slices=slices)
