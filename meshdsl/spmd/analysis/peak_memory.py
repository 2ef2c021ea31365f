"""Each rank's peak memory, from the live ranges of its buffers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.spec import Group
from meshdsl.graph.kernels import LinalgBody
from meshdsl.sharding.boxes import Box, Boxes
from meshdsl.spmd.dataflow import reads
from meshdsl.spmd.ir import (
    AllocateStep,
    CombinedExchangeStep,
    ControlStep,
    ExchangeStep,
    IdentityInitStep,
    KernelStep,
    ReadScalarStep,
    RelabelStep,
    SelectionMergeStep,
    SpmdProgram,
    SpmdStep,
    SpmdValue,
    StackStep,
    WaitStep,
    walk,
)
from meshdsl.support.element_types import Integers


@dataclass(eq=False)
class LiveRange:
    name: str
    nbytes: Integers
    first: int
    last: int
    writable: bool = True
    is_copy: bool = False
    fused: list["LiveRange"] = field(default_factory=list)
    """For a value that is computed where it is used, and never stored: what it is computed from."""


class PeakMemory(NamedTuple):
    nbytes: Integers
    times: Integers
    allocations: list[LiveRange]

    def live(self, rank: int) -> list[LiveRange]:
        """What the rank holds at its peak, largest first."""
        held = [each for each in self.allocations if each.first <= self.times[rank] <= each.last]
        return sorted(held, key=lambda each: -int(each.nbytes[rank]))


def peak_memory(schedule: SpmdProgram, ranks: int) -> PeakMemory:
    totals, allocations = memory_by_step(schedule, ranks)
    return PeakMemory(totals.max(axis=0), totals.argmax(axis=0), allocations)


def memory_by_step(schedule: SpmdProgram, ranks: int) -> tuple[Integers, list[LiveRange]]:
    """What each rank holds: a row for the start, for each step in the order of `walk`, and for the end."""
    ranges = _LiveRanges(schedule)
    changes = np.zeros((ranges.now + 2, ranks), np.int64)
    for each in ranges.allocations:
        changes[each.first] += each.nbytes
        changes[each.last + 1] -= each.nbytes
    return changes.cumsum(axis=0)[:-1], ranges.allocations


class _LiveRanges:
    def __init__(self, schedule: SpmdProgram) -> None:
        self.now = 0
        self.allocations: list[LiveRange] = []
        self._of: dict[SpmdValue, LiveRange] = {}
        self._messages: dict[SpmdStep, LiveRange] = {}
        self._users = _users(schedule)
        self._overwritable: list[tuple[LiveRange, list[LiveRange], int]] = []
        ports = schedule.ports
        for port in ports:
            self._allocate(port.given).writable = port.final is not None
        self._add(schedule.steps)
        self.now += 1
        self._use(
            [
                *(port.given for port in ports),
                *(port.final for port in ports if port.final),
                *schedule.results,
            ]
        )
        for target, inputs, time in self._overwritable:
            if dying := [
                each for each in inputs if each.last == time and np.array_equal(each.nbytes, target.nbytes)
            ]:
                dying[0].last, target.first = time - 1, time
        # The caller's buffer for a result is there from the start, and the result is computed in it.
        for result in schedule.results:
            (self._allocate(result) if self._of[result].first == 0 else self._of[result]).first = 0

    def _allocate(self, local: SpmdValue) -> LiveRange:
        self.allocations.append(
            LiveRange(
                local.tensor.name, local.storage.boxes.volumes * local.tensor.itemsize, self.now, self.now
            )
        )
        self._of[local] = self.allocations[-1]
        return self.allocations[-1]

    def _use(self, locals: Iterable[SpmdValue]) -> None:
        for allocation in self._stored(locals):
            allocation.last = self.now

    def _stored(self, locals: Iterable[SpmdValue]) -> list[LiveRange]:
        return list(
            dict.fromkeys(each for local in locals for each in self._of[local].fused or [self._of[local]])
        )

    def _follow_lowering(self, run: KernelStep) -> None:
        """Elementwise kernels are fused into their one user, or else overwrite an input that dies there."""
        kernel, target, (result, *others) = run.split.kernel, self._of[run.operands[-1]], run.results
        if not isinstance(kernel.body, LinalgBody) or others:
            return
        inputs = self._stored(run.operands[:-1])
        if target in inputs and any(self._of[each].fused for each in run.operands[:-1]):
            # A stencil that reads the array that it writes works on a twin of it.
            self.allocations.append(LiveRange(target.name, target.nbytes, self.now, self.now))
        elif (
            inputs
            and not kernel.outputs[0].keeps_contents
            and target.first == self.now - 1
            and not kernel.outputs[0].combiner
        ):
            if len(users := self._users[result]) == 1 and _absorbs(users[0], result):
                target.nbytes, target.fused = np.zeros_like(target.nbytes), inputs
            else:
                self._overwritable.append((target, inputs, self.now))

    def _update(self, source: SpmdValue, result: SpmdValue) -> None:
        self._use([source])
        self._of[result] = self._of[source] if self._of[source].writable else self._allocate(result)
        if source.tensor.fill:
            self._of[result].name = result.tensor.name

    def _add(self, steps: list[SpmdStep]) -> None:
        for step in steps:
            self.now += 1
            match step:
                case AllocateStep(result):
                    self._allocate(result)
                case ExchangeStep(source, result) | RelabelStep(source, result) | StackStep(source, result):
                    self._use([source])
                    shares = isinstance(step, RelabelStep) or (
                        isinstance(step, ExchangeStep) and step.in_place
                    )
                    self._of[result] = self._of[source] if shares else self._allocate(result)
                    if isinstance(step, ExchangeStep):
                        self._of[result].is_copy |= not shares
                        nbytes = _scratch(step) * result.tensor.itemsize
                        self._messages[step] = LiveRange("messages", nbytes, self.now, self.now)
                        self.allocations.append(self._messages[step])
                case CombinedExchangeStep(moves):
                    self._use(reads(step))
                    self._of.update((move.result, self._of[move.source]) for move in moves)
                case WaitStep(exchanges, _, sources, results):
                    self._use(sources)
                    self._of.update(zip(results, map(self._of.__getitem__, sources), strict=True))
                    for each in filter(None, map(self._messages.get, exchanges)):
                        each.last = self.now
                case IdentityInitStep(source, result):
                    self._update(source, result)
                case KernelStep(_, operands, results) | SelectionMergeStep(_, operands, results):
                    self._use(operands)
                    for target, result in zip(operands[-len(results) :], results, strict=True):
                        self._update(target, result)
                    if isinstance(step, KernelStep):
                        self._follow_lowering(step)
                case ReadScalarStep(source):
                    self._use([source])
                case ControlStep():
                    self._add_flow(step)

    def _add_flow(self, flow: ControlStep) -> None:
        start, entering = self.now, flow.inits
        for region in flow.regions:
            for source, parameter in zip(entering, region.parameters, strict=False):
                self._update(source, parameter)
            self._add(region.steps)
            self._use(region.yields)
            entering = region.yields
        # What a loop reads from outside must last until its final iteration.
        for each in self.allocations:
            if each.first <= start <= each.last:
                each.last = self.now
        for source, result in zip(flow.regions[0].yields, flow.results, strict=True):
            self._of[result] = self._of[source]


def _users(schedule: SpmdProgram) -> dict[SpmdValue, list[SpmdStep | None]]:
    users: dict[SpmdValue, list[SpmdStep | None]] = defaultdict(list)
    for step, _, _ in walk(schedule.steps):
        for local in dict.fromkeys(reads(step)):
            users[local].append(step)
    for local in (*schedule.results, *(port.final for port in schedule.arguments if port.final)):
        users[local].append(None)
    return users


def _absorbs(user: SpmdStep | None, local: SpmdValue) -> bool:
    """Whether it is a linalg op that reads each element once, and is no matrix product."""
    if not isinstance(user, KernelStep) or not isinstance((kernel := user.split.kernel).body, LinalgBody):
        return False
    accesses = {
        each.reads for each, held in zip(kernel.operands, user.operands, strict=True) if held is local
    }
    product = len(kernel.inputs) > 1 and kernel.outputs[0].combiner
    return len(accesses) == 1 and kernel.iterations == local.tensor.buffer.size and not product


def _scratch(move: ExchangeStep) -> Integers:
    """The elements that each rank packs, or receives before it combines them."""
    source, target, found = move.source.storage.boxes, move.result.storage.boxes, move.delivery
    elements = _packed([piece.holders for piece in found.demand.pieces], found.boxes, source)
    elements += _packed(
        [each.ranks for each in found.arrivals], [each.box for each in found.arrivals], target
    )
    if move.exchange and found.demand.reduces and move.exchange.rounds:
        first = move.exchange.rounds[0]
        np.add.at(elements, first.targets, first.nbytes // found.demand.itemsize)
    return elements


def _packed(groups: Sequence[Group], boxes: Sequence[Box], stored: Boxes) -> Integers:
    """For each rank, the volume of its boxes that don't lie in one run of its storage."""
    if not boxes:
        return np.zeros(len(stored), np.int64)
    ranks = np.fromiter(chain.from_iterable(groups), np.int64)
    extents = np.fromiter(map(len, chain.from_iterable(boxes)), np.int64).reshape(len(boxes), -1)
    sizes = np.repeat(extents, list(map(len, groups)), axis=0)
    inner = np.cumsum(sizes > 1, axis=1) > (sizes > 1)
    scattered = (inner & (sizes != stored.sizes[ranks])).any(axis=1)
    return np.bincount(ranks, sizes.prod(axis=1) * scattered, len(stored)).astype(np.int64)
