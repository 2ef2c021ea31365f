"""Reorder the steps after some exchanges, so that whatever needn't wait for them runs while they travel.

    halo(u); v = step(u)    →    start halo(u); v = step(u) inside; finish; v = step(u) at the rim

Later kernels may overwrite what earlier ones read, so steps are followed by array, and not by value.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from meshdsl.graph.kernels import AccessMap
from meshdsl.sharding.boxes import Box, Boxes, layers, uncovered
from meshdsl.spmd.communication_steps import CommunicationStep, ExchangeStep, WaitStep
from meshdsl.spmd.ir import SpmdStep, SpmdValue
from meshdsl.spmd.passes.interiors import Hazard, interior
from meshdsl.spmd.stencil_accesses import spanning
from meshdsl.spmd.steps import AllocateStep, KernelStep, RelabelStep

MovableStep = AllocateStep | RelabelStep | KernelStep
"""What may run while an exchange is in flight. Any other kind of step ends the window."""


@dataclass(eq=False)
class _Array:
    """The memory that a series of values have in turn."""

    current: SpmdValue
    """Its name at the end of the new steps so far."""
    names: list[SpmdValue]
    """What the old steps call its newest value."""
    late_reads: list[Boxes] = field(default_factory=list)
    late_writes: list[Boxes] = field(default_factory=list)
    """By the exchanges, and by the steps that wait for them."""


class AsyncWindow:
    def __init__(
        self,
        exchanges: Sequence[CommunicationStep],
        outlives: Callable[[SpmdValue, SpmdStep], bool],
    ) -> None:
        """`outlives` says whether a value is still needed after one of the old steps."""
        self._outlives = outlives
        self._arrays: dict[SpmdValue, _Array] = {}
        self._kept: set[SpmdValue] = set()
        """The values that are still defined by the old steps."""
        self._allocations: dict[SpmdValue, AllocateStep] = {}
        self._late: list[KernelStep] = []
        self._flying: list[_Array] = []
        self._exchanges = [self._start(each) for each in exchanges]
        self._steps: list[SpmdStep] = [*self._exchanges]
        self._last: SpmdStep = exchanges[-1]
        self.beside: list[KernelStep] = []

    def take(self, step: SpmdStep) -> bool:
        """False if the exchanges have to finish before this step, and all that follow it."""
        match step:
            case AllocateStep():
                self._allocations[step.result] = step
            case RelabelStep((source,), (result,)):
                self._arrays[result] = self._array(source)
                self._arrays[result].names.append(result)
            case KernelStep() if self._updates_in_place(step):
                self._divide(step)
            case _:
                return False
        self._last = step
        return True

    def finish(self) -> list[SpmdStep]:
        """The new steps, which leave the same values as the old."""
        sources = tuple(array.current for array in self._flying)
        results = tuple(self._renamed(array, array.current) for array in self._flying)
        self._steps.append(WaitStep(sources, results, tuple(self._exchanges), tuple(self.beside)))
        for run in self._late:
            self._add(run)
        self._steps += self._allocations.values()
        for array in dict.fromkeys(self._arrays.values()):
            wanted = (x for x in array.names if x not in self._kept and self._outlives(x, self._last))
            self._steps += [RelabelStep((array.current,), (name,)) for name in wanted]
        return self._steps

    def _array(self, local: SpmdValue) -> _Array:
        if local not in self._arrays:
            self._arrays[local] = _Array(local, [local])
            self._kept.add(local)
        return self._arrays[local]

    def _start(self, step: CommunicationStep) -> CommunicationStep:
        results = []
        for move in step.parts:
            source, result = self._array(move.source), replace(move.result)
            source.late_reads += _sent(move)
            target = self._arrays.pop(move.source) if move.in_place else _Array(result, [])
            target.current, target.names, self._arrays[move.result] = result, [move.result], target
            everything = move.delivery.combiner or not move.in_place
            target.late_writes += (
                [result.storage.boxes] if everything else uncovered(result.valid, move.source.valid)
            )
            self._flying += [each for each in dict.fromkeys([source, target]) if each not in self._flying]
            results.append(result)
        return step.with_values(step.operands, tuple(results))

    def _updates_in_place(self, run: KernelStep) -> bool:
        targets = [self._array(each) for each in run.overwrites]
        written = dict(zip(targets, run.split.kernel.outputs, strict=True))
        inputs = zip(run.split.kernel.inputs, map(self._array, run.operands), strict=False)
        return (
            len(written) == len(targets)
            and all(each.reads == (written[array].writes,) for each, array in inputs if array in written)
            and not any(self._outlives(name, run) for array in targets for name in array.names)
        )

    def _divide(self, run: KernelStep) -> None:
        split, first_output = run.split, len(run.split.kernel.inputs)
        arrays = list(map(self._array, run.operands))
        reads: dict[_Array, list[AccessMap]] = defaultdict(list)
        for operand, array in zip(split.kernel.operands, arrays, strict=True):
            reads[array] += operand.reads
        accesses = [(array, access, False) for array in reads for access in spanning(reads[array])]
        accesses += [
            (array, each.writes, True)
            for each, array in zip(split.kernel.outputs, arrays[first_output:], strict=True)
        ]
        hazards: list[Hazard] = [
            (access, array.current.tensor.shape, array.late_writes + array.late_reads * writes)
            for array, access, writes in accesses
        ]
        early, whole = interior(split, hazards), split.pieces.only(split.active)
        rims = [split] if early.empty.all() else [replace(split, computed=x) for x in layers(whole - early)]
        if not early.empty.all():
            self.beside.append(
                self._add(replace(run, split=replace(split, computed=early) if rims else split))
            )
        for rim in rims:
            self._late.append(replace(run, split=rim))
            for array, access, writes in accesses:
                late, boxes = (
                    array.late_writes if writes else array.late_reads,
                    rim.reach(access, array.current.tensor.shape),
                )
                late[:] = [boxes, *(each for each in late if not boxes.covers(each))]
        for array, result in zip(arrays[first_output:], run.results, strict=True):
            array.names, self._arrays[result] = [result], array

    def _add(self, run: KernelStep) -> KernelStep:
        arrays = [self._arrays[each] for each in run.operands]
        operands = tuple(array.current for array in arrays)
        self._steps += [self._allocations.pop(each) for each in operands if each in self._allocations]
        results = tuple(map(self._renamed, arrays[-len(run.results) :], run.results))
        self._steps.append(new := run.with_values(operands, results))
        return new

    def _renamed(self, array: _Array, like: SpmdValue) -> SpmdValue:
        array.current = replace(like)
        return array.current


def _sent(move: ExchangeStep) -> list[Boxes]:
    ranks, found = len(move.source.storage.boxes), move.delivery
    if not move.is_halo:
        return [move.source.storage.boxes]
    by_rank: list[list[Box]] = [[] for _ in range(ranks)]
    groups = [*(piece.holders for piece in found.demand.pieces), *(each.ranks for each in found.copies)]
    for group, box in zip(groups, [*found.boxes, *(each.box for each in found.copies)], strict=True):
        for rank in group:
            by_rank[rank].append(box)
    nothing = (range(0),) * len(move.source.tensor.shape)
    return [Boxes.of(boxes) for boxes in zip_longest(*by_rank, fillvalue=nothing)]
