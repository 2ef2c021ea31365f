"""Overlap communication with computation: choose which exchanges run asynchronously, and beside what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from meshdsl.collectives.algorithms.mpi_allreduce import LIBRARY
from meshdsl.errors import Error
from meshdsl.schedule.directives import BLOCKING, OVERLAPPED_FULLY, Directive, FixExchange, Overlap
from meshdsl.spmd.analysis import roofline
from meshdsl.spmd.communication_steps import (
    HANDOVER_SECONDS,
    CommunicationStep,
    hidden_seconds,
    hideable_seconds,
)
from meshdsl.spmd.ir import SpmdProgram, SpmdRegion, SpmdStep, SpmdValue, Users
from meshdsl.spmd.passes.async_scheduling import AsyncWindow, MovableStep
from meshdsl.spmd.steps import KernelStep
from meshdsl.topology.network import Network

_LEAST_SECONDS = 5e-5
"""What an overlap must save unless it is forced, beyond the handover to the progress thread."""
_MOST_AT_ONCE = 8
_LOOKAHEAD = 16
_SAFETY_FACTOR = 1.5
"""Kernels may be faster than predicted, so this much more of them is set beside an exchange."""


def forced_overlap(directives: Sequence[Directive]) -> bool | None:
    """None leaves it to the cost model."""
    given = [each for each in directives if isinstance(each, Overlap)]
    if len(set(given)) > 1:
        raise Error(
            f"this clashes with the overlap() at {given[0].location}. Remove one.", given[-1].location
        )
    for fixed in (each for each in directives if given and isinstance(each, FixExchange) and each.timing):
        if given[0].wanted == (fixed.timing == BLOCKING):
            raise Error(
                f"this clashes with the overlap() at {given[0].location}. Remove one.", fixed.location
            )
    return given[0].wanted if given else None


def may_pay(network: Network) -> bool:
    """Within a node the processors themselves move the bytes, so there it is done only if asked for."""
    return len(set(network.nodes)) > 1


def overlapped(spmd: SpmdProgram, network: Network, usual: str | None) -> SpmdProgram:
    """`usual` is the timing of the exchanges that no directive fixes. None leaves it to the cost model."""
    if all(_timing(step, usual) == BLOCKING for step, _ in spmd.find(CommunicationStep)):
        return spmd
    return spmd.rewritten(_Overlapper(network, usual, spmd.users()).rewrite)


def _timing(step: CommunicationStep, usual: str | None) -> str | None:
    return fixed.timing or usual if (fixed := step.parts[0].fixed) else usual


@dataclass(frozen=True)
class _Overlapper:
    network: Network
    usual: str | None
    users: Users

    def rewrite(self, region: SpmdRegion) -> list[SpmdStep]:
        steps = region.steps
        at = floor = 0
        while at < len(steps):
            leading = _leading_exchanges(steps[at : at + _MOST_AT_ONCE])
            alike = (list(each) for _, each in groupby(leading, lambda step: _timing(step, self.usual)))
            exchanges = next(alike, [])
            if exchanges and (finished := self._overlap(steps, region.parameters, exchanges, floor, at)):
                at = floor = finished
            else:
                at += len(exchanges) or 1
        return steps

    def _overlap(
        self,
        steps: list[SpmdStep],
        parameters: list[SpmdValue],
        exchanges: list[CommunicationStep],
        floor: int,
        at: int,
    ) -> int | None:
        """Rewrites the steps from `floor` on, if that pays, and then gives the position after the wait."""
        if (timing := _timing(exchanges[0], self.usual)) == BLOCKING:
            return None
        needed = math.inf if timing == OVERLAPPED_FULLY else hideable_seconds(exchanges, self.network)
        if needed < (least := HANDOVER_SECONDS + _LEAST_SECONDS) and not timing:
            return None
        needed = max(needed, least)
        start = self._earliest_start(steps, exchanges, needed, floor, at)
        following = [*steps[start:at], *_independent_first(exchanges, steps[at + len(exchanges) :])]
        own = {*parameters, *(value for step in steps for value in step.results)}
        places: dict[SpmdStep | None, int] = dict.fromkeys([*steps[:start], *exchanges], -1)
        places |= {step: number for number, step in enumerate(following)}

        def outlives(value: SpmdValue, step: SpmdStep) -> bool:
            return value not in own or any(places.get(x, math.inf) > places[step] for x in self.users[value])

        taken = self._useful_steps(AsyncWindow(exchanges, outlives), following, needed)
        window = AsyncWindow(exchanges, outlives)
        for step in following[:taken]:
            window.take(step)
        saved = hidden_seconds(exchanges, window.beside, self.network)
        if not taken or not (timing or saved >= _LEAST_SECONDS):
            return None
        new = window.finish(fully=timing == OVERLAPPED_FULLY)
        for step in (*exchanges, *following[:taken]):
            for value in step.reads:
                self.users[value].discard(step)
        for step in new:
            for value in step.reads:
                self.users[value].add(step)
        steps[start:] = [*new, *following[taken:]]
        return start + next(number for number, step in enumerate(new, 1) if step.awaited)

    def _earliest_start(
        self, steps: list[SpmdStep], exchanges: list[CommunicationStep], needed: float, floor: int, at: int
    ) -> int:
        """No earlier than it takes to hide the exchanges, because their buffers are held from then on."""
        start = at
        for position in reversed(range(floor, at)):
            step = steps[position]
            if needed <= 0 or not isinstance(step, MovableStep) or any(_depends(x, step) for x in exchanges):
                break
            if isinstance(step, KernelStep):
                start, needed = position, needed - roofline.seconds(step.split, self.network)
        return start

    def _useful_steps(self, window: AsyncWindow, following: list[SpmdStep], needed: float) -> int:
        useful = 0
        for count, step in enumerate(following, 1):
            before = len(window.beside)
            if needed <= 0 or count > useful + _LOOKAHEAD or not window.take(step):
                break
            if len(window.beside) > before and window.beside[-1].split.kernel.operations:
                useful = count
                needed -= roofline.seconds(window.beside[-1].split, self.network) / _SAFETY_FACTOR
        return useful


def _leading_exchanges(steps: list[SpmdStep]) -> list[CommunicationStep]:
    """The first steps, while they are independent exchanges. MPI's own collectives would busy-wait."""
    found: list[CommunicationStep] = []
    for step in steps:
        if not isinstance(step, CommunicationStep) or not step.exchange or step.exchange.algorithm == LIBRARY:
            break
        if step.is_barrier or step.parts[0].has_computed_tables:
            break
        if any(_depends(step, each) or set(step.reads) & set(each.reads) for each in found):
            break
        found.append(step)
    return found


def _independent_first(exchanges: list[CommunicationStep], steps: list[SpmdStep]) -> list[SpmdStep]:
    """Hoists the next product or other reduction that is independent of the exchanges."""
    waiting: list[SpmdStep] = []
    free: list[SpmdStep] = []
    for count, step in enumerate(steps[:_LOOKAHEAD], 1):
        if step.is_barrier or not isinstance(step, MovableStep | CommunicationStep):
            break
        waits = isinstance(step, CommunicationStep) or any(_depends(step, x) for x in (*exchanges, *waiting))
        (waiting if waits else free).append(step)
        if not waits and isinstance(step, KernelStep) and step.split.kernel.outputs[0].combiner:
            return [*free, *waiting, *steps[count:]]
    return steps


def _depends(later: SpmdStep, earlier: SpmdStep) -> bool:
    overwritten = {value.storage.root for value in later.overwrites}
    return not set(later.reads).isdisjoint(earlier.results) or any(
        value.storage.root in overwritten for value in earlier.reads
    )
