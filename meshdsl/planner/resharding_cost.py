"""What it costs to bring a tensor from how it is held to how it is wanted: roughly, at least, and exactly."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.selection import choose
from meshdsl.sharding.boxes import Boxes, uncovered
from meshdsl.sharding.grid import Axes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd import resharding
from meshdsl.spmd.machine import Machine
from meshdsl.support.element_types import Floats, Integers


class ValueLayout(NamedTuple):
    sharding: Sharding
    partial: Axes = ()


class OperandLayout(NamedTuple):
    parts: tuple[Boxes, ...]
    sharding: Sharding | None = None
    """Set if the parts are just what this sharding owns, so that a reduction may end in it."""
    partial: Axes = ()
    """It takes the terms as they are, unreduced."""

    @classmethod
    def of(cls, sharding: Sharding) -> "OperandLayout":
        return cls((sharding.owned,), sharding)


class ReshardingCosts:
    """Tables with a row for each holding and a column for each want."""

    def __init__(
        self, machine: Machine, holdings: Sequence[ValueLayout], wants: Sequence[OperandLayout], itemsize: int
    ) -> None:
        self._machine, self._holdings, self._wants, self._itemsize = machine, holdings, wants, itemsize
        shape = (len(holdings), len(wants))
        self.fetching, self.reducing, self.least = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        """Estimates of the two parts, and a bound on their sum that `settle` raises to the exact price."""
        self.fetched_bytes = np.zeros(shape)
        """The most that a rank takes in, weighted by how scarce its memory is."""
        self._estimate_fetching()
        for row, holding in enumerate(holdings):
            if holding.partial:
                self._estimate_reducing(row, holding)
        for column, want in enumerate(wants):
            if want.partial:
                fits = [each.partial == want.partial for each in holdings] & (
                    self.fetched_bytes[:, column] == 0
                )
                self.fetching[:, column] = self.least[:, column] = np.where(fits, 0, np.inf)
                self.reducing[:, column] = 0
        self.unsettled = np.isfinite(self.least) & (self.least > 0)

    def settle(self, row: int, column: int) -> None:
        """Prices one entry in full."""
        self.unsettled[row, column] = False
        (sharding, partial), want, deliveries = self._holdings[row], self._wants[column], []
        if partial:
            sharding = want.sharding if want.sharding and self._ends_in(row, want) else sharding
            deliveries.append(
                resharding.reducing(self._holdings[row].sharding, partial, sharding.owned, "", self._itemsize)
            )
        lacking = uncovered(want.parts, [sharding.owned])
        deliveries.append(resharding.fetching(sharding, lacking, self._itemsize))
        demands = [each.demand for each in deliveries if each and each.demand.pieces]
        self.least[row, column] = sum(choose(self._machine.network, demand).seconds for demand in demands)

    def _estimate_fetching(self) -> None:
        machine, shape = self._machine, self._holdings[0].sharding.shape
        if not any(want.parts for want in self._wants):
            return
        overlaps = _Overlaps(self._wants, shape, machine.grid.size)
        wanted = overlaps.volumes(Boxes.whole(shape, machine.grid.size))
        for row, (sharding, _) in enumerate(self._holdings):
            owned = sharding.owned
            lacks = (wanted - overlaps.volumes(owned)) * float(self._itemsize)
            if not lacks.any():
                continue
            # Parts may overlap, so only the largest is surely sent.
            lacking, surely = lacks.sum(axis=0), lacks.max(axis=0)
            most, self.fetched_bytes[row] = lacking.max(axis=1), (lacking * machine.scarcity).max(axis=1)
            busiest = np.maximum(most, lacking.sum(axis=1) / max(1, (~owned.empty).sum()))
            channel = machine.channel(machine.axes if sharding.ranks else tuple(sorted(sharding.axes)))
            self.fetching[row] = (most > 0) * channel.latency + busiest * channel.seconds_per_byte
            self.least[row] = (most > 0) * machine.least_latency + (surely / machine.intake).max(axis=1)

    def _estimate_reducing(self, row: int, holding: ValueLayout) -> None:
        """The better of doubling the whole, and of halving it and then, for an all-reduce, doubling."""
        machine, nbytes = self._machine, int(holding.sharding.owned.volumes.max()) * self._itemsize
        size, channel = machine.grid.extent(holding.partial), machine.channel(tuple(sorted(holding.partial)))
        rounds, others = math.ceil(math.log2(size)), nbytes * (size - 1) / size
        halving = rounds * channel.latency + others * channel.seconds_per_byte
        all_reduce = min(rounds * (channel.latency + nbytes * channel.seconds_per_byte), 2 * halving)
        for column, want in enumerate(self._wants):
            passes = 1 if self._ends_in(row, want) else 2
            self.reducing[row, column] = halving if passes == 1 else all_reduce
            self.least[row, column] += machine.least_latency + passes * others / machine.intake.max()

    def _ends_in(self, row: int, want: OperandLayout) -> bool:
        """Whether the reduction can leave each rank just the piece that it wants."""
        (sharding, partial), wanted = self._holdings[row], want.sharding
        if wanted is None or not (wanted.ranks or set(partial) & set(wanted.axes)):
            return False
        return sharding.owned.covers(wanted.owned)


class _Overlaps:
    """The parts of many wants, ready to be met with one holding after another."""

    def __init__(self, wants: Sequence[OperandLayout], shape: tuple[int, ...], ranks: int) -> None:
        nothing = Boxes.whole((0,) * len(shape), ranks)
        layers = list(zip_longest(*(want.parts for want in wants), fillvalue=nothing))
        self._present = np.array([[[part is not nothing] for part in layer] for layer in layers], float)
        self._spans: list[tuple[Floats, Floats, Integers]] = []
        """For each dimension, the different spans that parts have, and which each part has. They are few."""
        for dim in range(len(shape)):
            known: dict[bytes, int] = {}
            spans = [np.array([x.low[:, dim], x.high[:, dim]], float) for layer in layers for x in layer]
            which = np.array([known.setdefault(span.tobytes(), len(known)) for span in spans])
            low, high = np.frombuffer(b"".join(known)).reshape(-1, 2, ranks).swapaxes(0, 1)
            self._spans.append((low, high, which.reshape(len(layers), -1)))

    def volumes(self, owned: Boxes) -> Floats:
        """The elements in common, by part, want and rank."""
        volumes = np.repeat(self._present, len(owned), axis=2)
        for dim, (low, high, which) in enumerate(self._spans):
            common = np.minimum(high, owned.high[:, dim]) - np.maximum(low, owned.low[:, dim])
            volumes *= np.maximum(common, 0)[which]
        return volumes


def weighted(table: Floats, weight: float) -> Floats:
    """An impossible entry stays so, however seldom it would run."""
    return table * weight if weight else np.where(np.isinf(table), np.inf, 0.0)
