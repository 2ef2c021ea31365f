"""Boxes: the rectangular parts of a tensor that ranks own, store or need."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from meshdsl.sharding.cyclic import CyclicRange, Dealing, Order
from meshdsl.support.element_types import Integers, Mask

Box = tuple[range, ...]
Indices = tuple[range | CyclicRange, ...]
"""The indices that a box stands for, in each dimension."""


class Boxes:
    """One box for each rank: `low[rank, dim] <= index < high[rank, dim]`. Immutable.

    The arrays are column-major, because NumPy is slow where its innermost loop runs over a few dimensions.

    A dimension that `order` deals has dealt coordinates. Boxes of different orders can't be combined, and
    never cover each other, so only an exchange leads from one order to another.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, order: Order = ()) -> None:
        self.order = order
        self.low: Integers = np.asarray(low, np.int64, order="F")
        self.high: Integers = np.maximum(self.low, np.asarray(high, np.int64), order="F")

    @classmethod
    def whole(cls, shape: Sequence[int], ranks: int) -> Self:
        return cls(np.zeros((ranks, len(shape)), np.int64, order="F"), shape)

    @classmethod
    def of(cls, boxes: Sequence[Box]) -> Self:
        low, high = ([[getattr(span, end) for span in box] for box in boxes] for end in ("start", "stop"))
        return cls(low, high)

    @cached_property
    def sizes(self) -> Integers:
        return self.high - self.low

    @cached_property
    def volumes(self) -> Integers:
        return np.asarray(self.sizes.prod(axis=1))

    @cached_property
    def empty(self) -> Mask:
        return np.asarray((self.sizes == 0).any(axis=1))

    @cached_property
    def has_empty(self) -> bool:
        return not self.sizes.all()

    @property
    def dealings(self) -> tuple[Dealing | None, ...]:
        """For each dimension, even in the natural order."""
        return self.order or (None,) * self.low.shape[1]

    def indices(self, rank: int) -> Indices:
        return tuple(
            x.indices(span) if x else span for span, x in zip(self[rank], self.dealings, strict=True)
        )

    def end_to_end(self, whole: Box) -> "Boxes":
        """Boxes of the same sizes in the natural order: positions' parts of the whole, one after another."""
        low = self.low.copy()
        for dim, (span, dealing) in enumerate(zip(whole, self.order, strict=False)):
            if dealing:
                starts, stops = dealing.pieces(span.start, span.stop, np.arange(dealing.positions))
                shifts = span.start + np.cumsum(stops - starts) - stops
                low[:, dim] += shifts[dealing.position_at(low[:, dim])]
        return Boxes(low, low + self.sizes)

    def _common_order(self, other: "Boxes") -> Order:
        if self.order != other.order:
            raise ValueError("Boxes of different orders can't be combined.")
        return self.order

    def only(self, ranks: Mask) -> "Boxes":
        """These boxes on the given ranks, and nothing on the others."""
        return Boxes(self.low * ranks[:, None], self.high * ranks[:, None], self.order)

    def __and__(self, other: "Boxes") -> "Boxes":
        return Boxes(
            np.maximum(self.low, other.low), np.minimum(self.high, other.high), self._common_order(other)
        )

    def hull(self, other: "Boxes") -> "Boxes":
        """The bounding boxes of both. An empty box adds nothing."""
        order = self._common_order(other)
        if not (self.has_empty or other.has_empty):
            return Boxes(np.minimum(self.low, other.low), np.maximum(self.high, other.high), order)
        mine, theirs = other.empty[:, None], self.empty[:, None]
        return Boxes(
            np.where(mine, self.low, np.where(theirs, other.low, np.minimum(self.low, other.low))),
            np.where(mine, self.high, np.where(theirs, other.high, np.maximum(self.high, other.high))),
            order,
        )

    def __sub__(self, other: "Boxes") -> list["Boxes"]:
        """The set difference, as disjoint boxes."""
        order = self._common_order(other)
        if not (np.maximum(self.low, other.low) < np.minimum(self.high, other.high)).all(axis=1).any():
            return [] if self.empty.all() else [self]
        common = self & other
        parts, met = [self.only(common.empty)], ~common.empty
        low, high = np.copy(self.low), np.copy(self.high)
        for dim in range(low.shape[1]):
            if (low[met, dim] < common.low[met, dim]).any():
                (below := np.copy(high))[:, dim] = common.low[:, dim]
                parts.append(Boxes(low, below, order).only(met))
            if (common.high[met, dim] < high[met, dim]).any():
                (above := np.copy(low))[:, dim] = common.high[:, dim]
                parts.append(Boxes(above, high, order).only(met))
            low[:, dim], high[:, dim] = common.low[:, dim], common.high[:, dim]
        return [part for part in parts if not part.empty.all()]

    def covers(self, other: "Boxes") -> bool:
        if self.order != other.order:
            return False
        return bool((((self.low <= other.low) & (other.high <= self.high)).all(axis=1) | other.empty).all())

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rank: int) -> Box:
        return tuple(map(range, self.low[rank].tolist(), self.high[rank].tolist()))

    def __iter__(self) -> Iterator[Box]:
        return (self[rank] for rank in range(len(self)))

    @cached_property
    def key(self) -> bytes:
        return self.low.tobytes("F") + self.high.tobytes("F")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Boxes):
            return False
        return self.key == other.key and len(self) == len(other) and self.order == other.order

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"Boxes({list(map(self.indices, range(len(self))))})"


def uncovered(wanted: Iterable[Boxes], held: Iterable[Boxes]) -> list[Boxes]:
    """Disjoint boxes that make up what is wanted and not held."""
    return list(_uncovered(tuple(wanted), tuple(held)))


@lru_cache(maxsize=128)
def _uncovered(wanted: tuple[Boxes, ...], held: tuple[Boxes, ...]) -> list[Boxes]:
    """Equal steps of a program ask the same, and so do the candidates for its plan."""
    lacking: list[Boxes] = []
    for boxes in wanted:
        if not any(each.covers(boxes) for each in held):
            lacking += _subtract([boxes], held)
    # The largest go first and stay whole, so that the halo of a wide stencil is one slab a side.
    disjoint: list[Boxes] = []
    for boxes in sorted(lacking, key=lambda part: -int(part.volumes.sum())):
        disjoint += _subtract([boxes], disjoint)
    return disjoint


def layers(parts: Sequence[Boxes]) -> list[Boxes]:
    """Compact the parts: the n-th layer has each rank's n-th box that isn't empty."""
    if not parts:
        return []
    order = np.argsort([part.empty for part in parts], axis=0, kind="stable")[:, :, None]
    low, high = (
        np.take_along_axis(np.array([getattr(x, end) for x in parts]), order, 0) for end in ("low", "high")
    )
    stacked = (Boxes(*ends, parts[0].order) for ends in zip(low, high, strict=True))
    return [part.only(~part.empty) for part in stacked if not part.empty.all()]


def _subtract(parts: list[Boxes], others: Sequence[Boxes]) -> list[Boxes]:
    for other in others:
        parts = [rest for part in parts for rest in (part - other if part.order == other.order else [part])]
    return [part for part in parts if not part.empty.all()]
