"""From a program, a mesh and directives to the fastest schedule that fits each rank's memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise

import numpy as np

from meshdsl.errors import Error
from meshdsl.graph.info import ProgramInfo
from meshdsl.graph.kernels import Tensor
from meshdsl.planner.binding.resolution import constrain
from meshdsl.planner.branch_and_bound import BranchAndBound
from meshdsl.planner.candidate_plan import CandidatePlan
from meshdsl.planner.cost_network import CostNetwork
from meshdsl.planner.load_balance import NO_SHARE, Shares, capped, program_speeds, without_the_slowest
from meshdsl.planner.memory_errors import memory_refusal
from meshdsl.schedule.directives import Directive, named_axes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.ir import SpmdProgram
from meshdsl.spmd.machine import Machine
from meshdsl.spmd.passes.temporal_blocking import has_quiet_stencil
from meshdsl.support.element_types import Floats

_RENTS = 4.0 ** np.arange(-4, 13)
"""To try in turn, in units of the fastest plan's seconds for each byte of its peak."""
_HALVINGS_OF_RENT = 3
_HALVINGS_OF_PROGRAM = 5
_MOST_REWEIGHINGS = 12
_LEAST_SECONDS_FOR_RIVALS = 2e-4
_CLEAR_GAIN = 0.995


@dataclass(frozen=True)
class SearchResult:
    draft: CandidatePlan
    bound: float
    """No plan among the candidates is faster, whatever memory it takes."""
    equal_shares: bool
    unlimited: SpmdProgram | None = None
    """The plan that would be best, if it fitted."""


@dataclass(frozen=True)
class Planner:
    description: ProgramInfo
    machine: Machine
    directives: Sequence[Directive]
    avoided: tuple[Tensor, Sharding] | None = None
    """A sharding that one tensor must not have, for finding the next best."""

    def plan(self) -> SearchResult:
        speeds = program_speeds(self.description.graph, self.machine)
        best = self._within_memory(speeds)
        # Slow ranks may cost more in messages than they add, but an annotation gives them their share.
        annotated = named_axes(self.directives) or self.description.annotations
        for weights, part in () if annotated else without_the_slowest(speeds):
            if best.draft.compute_seconds < part * best.draft.seconds:
                rival = next(self._ever_smaller(weights))
                faster = _fullness(rival) <= 1 and rival.draft.seconds < best.draft.seconds
                best = replace(rival if faster else best, bound=min(best.bound, rival.bound))
        best.draft.algorithms.refuse_unused()
        return best

    def _within_memory(self, speeds: Floats) -> SearchResult:
        outcomes, memory = self._ever_smaller(speeds), self.machine.network.memory
        if _fullness(fastest := next(outcomes)) <= 1:
            return fastest
        tried = [fastest, *_until_one_fits(self._reweighed(speeds, fastest, with_rent=False))]
        tried += _until_one_fits(outcomes)
        if _fullness(nearest := min(tried, key=_fullness)) > 1:
            tried += _until_one_fits(self._reweighed(speeds, nearest, with_rent=True))
        if min(map(_fullness, tried)) > 1 and not np.allclose(speeds, memory / memory.sum()):
            tried += _until_one_fits(self._ever_smaller(memory / memory.sum()))
        if not (fitting := [each for each in tried if _fullness(each) <= 1]):
            raise memory_refusal(min(tried, key=_fullness).draft)
        best = min(fitting, key=lambda each: each.draft.seconds)
        return replace(best, bound=fastest.bound, unlimited=fastest.draft.schedule)

    def next_best(self, tensor: Tensor, outcome: SearchResult) -> SearchResult | None:
        """The best plan that shards a tensor otherwise, without the directives on that tensor."""
        try:
            return replace(self, avoided=(tensor, outcome.draft.schedule.shardings[tensor])).plan()
        except Error:
            return None

    def _ever_smaller(self, weights: Floats) -> Iterator[SearchResult]:
        """The fastest plan, and then those that pay more and more for their memory."""
        description, machine = self.description, self.machine
        named = () if description.annotations else named_axes(self.directives)
        shares = Shares(machine, weights, named or machine.axes)
        constraints = constrain(description, shares, self.directives)
        if self.avoided:
            constraints.free(self.avoided[0])
        model = CostNetwork(description.graph, machine, shares, constraints)

        def draft(options: Sequence[int], frugal: bool = False) -> CandidatePlan:
            decisions = replace(model.decisions(options), frugal=frugal)
            return CandidatePlan.of(description, machine, self.directives, constraints, decisions)

        optimiser = BranchAndBound(
            model, machine, draft, model.avoiding(*self.avoided) if self.avoided else {}
        )
        options, fastest, bound = optimiser.fastest()
        best = _best_polished(fastest, lambda: optimiser.rivals(options))
        bound *= best.seconds / fastest.seconds if best.hides_time and fastest.seconds else 1
        outcome = partial(SearchResult, bound=bound, equal_shares=bool((weights == weights[0]).all()))
        yield outcome(best)

        @cache
        def smallest(options: tuple[int, ...]) -> SearchResult:
            usual = draft(options).polished()
            return outcome(
                usual
                if usual.fullness <= 1
                else min(usual, draft(options, frugal=True).polished(), key=lambda each: each.fullness)
            )

        def at_rent(rent: float, later_rent: float, part: float = 1) -> SearchResult:
            return smallest(tuple(optimiser.with_rent(rent, later_rent, part)))

        yield smallest(tuple(options))
        for low, high in pairwise([0, *(_RENTS * fastest.seconds / fastest.peak.nbytes.max())]):
            found = at_rent(high, low)
            if _fullness(found) <= 1:
                # The plan that just fits has no room to overlap, and one that leaves room may be faster.
                ways = dict.fromkeys([False, found.draft.hides_time])
                found = min(
                    (_refined(found, at_rent, low, high, x) for x in ways), key=lambda x: x.draft.seconds
                )
            yield found

    def _reweighed(self, speeds: Floats, start: SearchResult, with_rent: bool) -> Iterator[SearchResult]:
        """Plans that pass more and more from the ranks that are too full to the others."""
        weights, caps, peak = speeds, np.ones(len(speeds)), start.draft.peak.nbytes
        slope = np.maximum(peak, 1) / weights
        for turn in range(_MOST_REWEIGHINGS):
            if (excess := peak - self.machine.network.memory).sum() > 0:
                return
            # Shards come in whole rows, so each try aims further below the limit.
            lowered = np.maximum((weights - excess / slope) * (1 - 2e-4 * 2**turn), NO_SHARE)
            caps = np.where(excess > 0, lowered, caps)
            earlier, weights = weights, capped(speeds, caps)
            outcomes = self._ever_smaller(weights)
            outcome = min(_until_one_fits(outcomes), key=_fullness) if with_rent else next(outcomes)
            yield outcome
            with np.errstate(all="ignore"):
                measured = (outcome.draft.peak.nbytes - peak) / (weights - earlier)
            slope = np.where(np.isfinite(measured) & (measured > 0), measured, slope)
            peak = outcome.draft.peak.nbytes


def _best_polished(fastest: CandidatePlan, rivals: Callable[[], list[CandidatePlan]]) -> CandidatePlan:
    """Deep halos and overlap gain more for some plans than for others, which the solver can't see."""
    best = fastest.polished()
    may_overlap = len(set(best.machine.network.nodes)) > 1 and best.seconds > _LEAST_SECONDS_FOR_RIVALS
    if not (best.hides_time or may_overlap or has_quiet_stencil(fastest.schedule, best.machine)):
        return best
    speed_up = fastest.compute_seconds / best.compute_seconds if best.compute_seconds else 1
    for rival in rivals():
        if rival.compute_seconds < _CLEAR_GAIN * max(speed_up, 1) * best.seconds:
            polished = rival.polished()
            if (
                polished.hides_time
                and polished.seconds < _CLEAR_GAIN * best.seconds
                and polished.fullness <= 1
            ):
                best = polished
    return best


def _refined(
    fitting: SearchResult,
    at_rent: Callable[[float, float, float], SearchResult],
    low: float,
    high: float,
    overlapping: bool,
) -> SearchResult:
    """The fastest plan that bisection finds between a rent that is too low and one that fits."""
    found = [fitting]

    def fits(outcome: SearchResult) -> bool:
        found.append(outcome)
        return _fullness(outcome) <= 1 and (outcome.draft.hides_time or not overlapping)

    for _ in range(_HALVINGS_OF_RENT):
        middle = (low + high) / 2
        low, high = (low, middle) if fits(at_rent(middle, low, 1)) else (middle, high)
    too_few, enough = 0.0, 1.0
    for _ in range(_HALVINGS_OF_PROGRAM):
        part = (too_few + enough) / 2
        too_few, enough = (too_few, part) if fits(at_rent(high, low, part)) else (part, enough)
    return min((each for each in found if _fullness(each) <= 1), key=lambda each: each.draft.seconds)


def _until_one_fits(outcomes: Iterable[SearchResult]) -> Iterator[SearchResult]:
    for outcome in outcomes:
        yield outcome
        if _fullness(outcome) <= 1:
            return


def _fullness(outcome: SearchResult) -> float:
    return outcome.draft.fullness
