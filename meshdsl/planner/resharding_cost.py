"""The cost of resharding from a value's layout to an operand's: estimated, bounded below, and exact."""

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
    """The axes along which it takes partial sums."""

    @classmethod
    def of(cls, sharding: Sharding) -> "OperandLayout":
        return cls((sharding.owned,), sharding)


class ReshardingCosts:
    """Tables with a row for each value layout and a column for each operand layout."""

    def __init__(
        self,
        machine: Machine,
        values: Sequence[ValueLayout],
        operands: Sequence[OperandLayout],
        itemsize: int,
    ) -> None:
        self._machine, self._values, self._operands, self._itemsize = machine, values, operands, itemsize
        shape = (len(values), len(operands))
        self.fetching, self.reducing, self.least = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        """Estimates of the two parts, and a bound on their sum that `price_exactly` raises."""
        self.fetched_bytes = np.zeros(shape)
        """The most that a rank receives, weighted by how scarce its memory is."""
        self._estimate_fetching()
        for row, value in enumerate(values):
            if value.partial:
                self._estimate_reducing(row, value)
        for column, operand in enumerate(operands):
            if operand.partial:
                is_local = self.fetched_bytes[:, column] == 0
                fits = [each.partial == operand.partial for each in values] & is_local
                self.fetching[:, column] = self.least[:, column] = np.where(fits, 0, np.inf)
                self.reducing[:, column] = 0
        self.inexact = np.isfinite(self.least) & (self.least > 0)

    def price_exactly(self, row: int, column: int) -> None:
        self.inexact[row, column] = False
        (sharding, partial), operand, deliveries = self._values[row], self._operands[column], []
        if partial:
            sharding = operand.sharding if operand.sharding and self._ends_in(row, operand) else sharding
            deliveries.append(
                resharding.reducing(self._values[row].sharding, partial, sharding.owned, "", self._itemsize)
            )
        lacking = uncovered(operand.parts, [sharding.owned])
        deliveries.append(resharding.fetching(sharding, lacking, self._itemsize))
        specs = [each.spec for each in deliveries if each and each.spec.pieces]
        self.least[row, column] = sum(choose(self._machine.network, spec).seconds for spec in specs)

    def _estimate_fetching(self) -> None:
        machine, shape = self._machine, self._values[0].sharding.shape
        if not any(operand.parts for operand in self._operands):
            return
        overlaps = _Overlaps(self._operands, shape, machine.grid.size)
        wanted = overlaps.volumes(Boxes.whole(shape, machine.grid.size))
        for row, (sharding, _) in enumerate(self._values):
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

    def _estimate_reducing(self, row: int, value: ValueLayout) -> None:
        """Recursive halving for a reduce-scatter. For an all-reduce, recursive doubling or Rabenseifner."""
        machine, nbytes = self._machine, int(value.sharding.owned.volumes.max()) * self._itemsize
        size, channel = machine.grid.extent(value.partial), machine.channel(tuple(sorted(value.partial)))
        rounds, others = math.ceil(math.log2(size)), nbytes * (size - 1) / size
        halving = rounds * channel.latency + others * channel.seconds_per_byte
        all_reduce = min(rounds * (channel.latency + nbytes * channel.seconds_per_byte), 2 * halving)
        for column, operand in enumerate(self._operands):
            phases = 1 if self._ends_in(row, operand) else 2
            self.reducing[row, column] = halving if phases == 1 else all_reduce
            self.least[row, column] += machine.least_latency + phases * others / machine.intake.max()

    def _ends_in(self, row: int, operand: OperandLayout) -> bool:
        """Whether the reduction can leave each rank just the piece that it wants."""
        (sharding, partial), wanted = self._values[row], operand.sharding
        if wanted is None or not (wanted.ranks or set(partial) & set(wanted.axes)):
            return False
        return sharding.owned.covers(wanted.owned)


class _Overlaps:
    """Intersects the boxes of many operand layouts with one value layout after another."""

    def __init__(self, operands: Sequence[OperandLayout], shape: tuple[int, ...], ranks: int) -> None:
        nothing = Boxes.whole((0,) * len(shape), ranks)
        layers = list(zip_longest(*(operand.parts for operand in operands), fillvalue=nothing))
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
        """The elements in common, by part, operand layout and rank."""
        volumes = np.repeat(self._present, len(owned), axis=2)
        for dim, (low, high, which) in enumerate(self._spans):
            common = np.minimum(high, owned.high[:, dim]) - np.maximum(low, owned.low[:, dim])
            volumes *= np.maximum(common, 0)[which]
        return volumes


def weighted(table: Floats, weight: float) -> Floats:
    """An impossible entry stays so, however seldom it would run."""
    return table * weight if weight else np.where(np.isinf(table), np.inf, 0.0)
