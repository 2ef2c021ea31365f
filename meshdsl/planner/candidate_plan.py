"""From decisions to a priced schedule, and the rewrites that may improve it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from meshdsl.graph.info import ProgramInfo
from meshdsl.graph.ir import Graph
from meshdsl.planner.constraints import Constraints
from meshdsl.schedule.directives import Directive
from meshdsl.spmd.analysis import time
from meshdsl.spmd.analysis.peak_memory import PeakMemory, peak_memory
from meshdsl.spmd.collective_selection import CollectiveSelector
from meshdsl.spmd.decisions import Decisions
from meshdsl.spmd.ir import ControlStep, SpmdProgram, WaitStep, walk
from meshdsl.spmd.machine import Machine
from meshdsl.spmd.partition import schedule
from meshdsl.spmd.passes.combine_collectives import merged
from meshdsl.spmd.passes.overlap import overlapped, wanted_overlap
from meshdsl.spmd.passes.summa import in_panels
from meshdsl.spmd.passes.temporal_blocking import broken_passes, deepened, demanded_depths, worthwhile_depths

_TIME_FOR_PANELS = 1.03
"""Panels save memory, and may cost this much time unasked. Overlap must gain as much to hold two at once."""


@dataclass(frozen=True)
class CandidatePlan:
    description: ProgramInfo
    machine: Machine
    directives: Sequence[Directive]
    constraints: Constraints
    decisions: Decisions
    algorithms: CollectiveSelector
    schedule: SpmdProgram

    @classmethod
    def of(
        cls,
        description: ProgramInfo,
        machine: Machine,
        directives: Sequence[Directive],
        constraints: Constraints,
        decisions: Decisions,
    ) -> "CandidatePlan":
        algorithms = CollectiveSelector(description, machine.network, directives)
        steps = schedule(description.graph, machine.grid, constraints, decisions, algorithms)
        return cls(description, machine, directives, constraints, decisions, algorithms, steps)

    @cached_property
    def seconds(self) -> float:
        return time.seconds(self.schedule, self.machine.network)

    @cached_property
    def compute_seconds(self) -> float:
        return time.compute_seconds(self.schedule, self.machine.network)

    @cached_property
    def peak(self) -> PeakMemory:
        return peak_memory(self.schedule, self.machine.grid.size)

    @cached_property
    def fullness(self) -> float:
        """The part of its memory that the fullest rank uses."""
        return float((self.peak.nbytes / self.machine.network.memory).max())

    @property
    def hides_time(self) -> bool:
        """Whether it has overlap or deep halos."""
        steps = (step for step, _, _ in walk(self.schedule.steps))
        return any(
            isinstance(x, WaitStep) or (isinstance(x, ControlStep) and x.control.depth > 1) for x in steps
        )

    def polished(self) -> "CandidatePlan":
        graph, decisions, deep = self._deepened()
        panelled = deep._in_panels(graph, decisions)
        return panelled._merged()._overlapped(least_gain=1 if panelled is deep else _TIME_FOR_PANELS)

    def _in_panels(self, graph: Graph, decisions: Decisions) -> "CandidatePlan":
        if not (panels := in_panels(graph, decisions, self.schedule.shardings)):
            return self
        rival = self._of(*panels)
        is_affordable = decisions.frugal or rival.seconds <= _TIME_FOR_PANELS * self.seconds
        return rival if rival.fullness < self.fullness and is_affordable else self

    def _merged(self) -> "CandidatePlan":
        rival = replace(self, schedule=merged(self.schedule, self.algorithms))
        return rival if rival.seconds < self.seconds and rival.fullness <= max(1, self.fullness) else self

    def _overlapped(self, least_gain: float) -> "CandidatePlan":
        if (wanted := wanted_overlap(self.directives)) is False:
            return self
        rival = replace(self, schedule=overlapped(self.schedule, self.machine.network, always=bool(wanted)))
        return (
            rival if wanted or (least_gain * rival.seconds < self.seconds and rival.fullness <= 1) else self
        )

    def _deepened(self) -> tuple[Graph, Decisions, "CandidatePlan"]:
        demanded = demanded_depths(self.description, self.directives)
        wished = {} if self.decisions.frugal else worthwhile_depths(self.schedule, self.machine)
        wished = {loop: depth for loop, depth in wished.items() if depth > 1 and loop not in demanded}
        while wished or max(demanded.values(), default=1) > 1:
            graph, decisions = deepened(self.description.graph, self.decisions, {**wished, **demanded})
            draft = self._of(graph, decisions)
            given_up = broken_passes(draft.schedule) if draft.fullness <= 1 else set(wished)
            if given_up.isdisjoint(wished):
                return graph, decisions, draft
            wished = {loop: depth for loop, depth in wished.items() if loop not in given_up}
        return self.description.graph, self.decisions, self

    def _of(self, graph: Graph, decisions: Decisions) -> "CandidatePlan":
        """For a rewritten graph. Users still ask about the tensors of their own."""
        steps = schedule(graph, self.machine.grid, self.constraints, decisions, self.algorithms)
        return replace(self, schedule=replace(steps, shardings=self.schedule.shardings))
