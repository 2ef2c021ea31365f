"""Find the fastest assignment of the cost network, and a lower bound on the time of any.

Estimates give the first plans. For a small program, branch and bound then prices every rival in full.
All of that is with ranks in lockstep, since only then is a plan's time a sum.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations, count
from typing import NamedTuple

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.planner.candidate_plan import CandidatePlan
from meshdsl.planner.cost_network import CostNetwork, UseEdge
from meshdsl.planner.resharding_cost import weighted
from meshdsl.solver.solve import Solution, solve
from meshdsl.spmd.machine import Machine
from meshdsl.support.element_types import Floats, Mask
from meshdsl.support.progress import note_progress

_TOLERANCE = 1e-6
_SEARCH_EFFORT = 1500
"""In units of about a millisecond's work. Unlike a time, it is the same on every run."""
_FEWEST_BRANCHES = 20
"""A search that can't afford this many is not begun."""
_MOST_RIVALS = 4

OpenOptions = Mapping[int, Mask]
"""For some variables, the options that are open."""


class Optimum(NamedTuple):
    options: list[int]
    plan: CandidatePlan
    bound: float
    """In lockstep, no choice of options takes fewer seconds."""


class BranchAndBound:
    """`build` turns an option for each variable into a candidate plan, which has its exact time."""

    def __init__(
        self,
        costs: CostNetwork,
        machine: Machine,
        build: Callable[[Sequence[int]], CandidatePlan],
        allowed: OpenOptions,
    ) -> None:
        self._costs, self._build, self._allowed = costs, build, allowed
        self._effort, self._pricing_effort = 0.0, 1 + machine.grid.size**2 / 100
        self._scarcity = machine.scarcity
        self._built: dict[tuple[int, ...], CandidatePlan] = {}
        self._unary = [each.seconds + each.bias for each in costs.variables]

    def fastest(self) -> Optimum:
        # Users of one tensor may share an exchange, or need one each. Neither guess is always the better.
        guesses = [self._solve(partial(self._estimate, shared=each), self._allowed) for each in (False, True)]
        if np.isinf(guesses[0].total):
            raise Error(
                "a kernel with partial= is not given partial sums where it needs them. Leave partial= out.",
                caller(),
            )
        best = min((guess.options for guess in guesses), key=self._total)
        best, bound = self._branch_and_bound(best)
        bound = self._result(best).timing.lockstep_seconds - max(0.0, self._total(best) - bound)
        if (rival := self._side_by_side()) and self._result(rival).seconds < self._result(best).seconds:
            best = rival
        return Optimum(best, self._result(best), bound)

    def _side_by_side(self) -> list[int] | None:
        """The best options if a kernel on a part of the mesh leaves the other ranks to other work."""
        parts = {ranks for options in self._costs.parts.values() for ranks in options if ranks}
        if not any(set(one).isdisjoint(other) for one, other in combinations(parts, 2)):
            return None
        unary, size = list(self._unary), len(self._scarcity)
        for at, options in self._costs.parts.items():
            seconds, bias = self._costs.variables[at]
            unary[at] = seconds * [len(ranks) / size if ranks else 1 for ranks in options] + bias
        return self._solve(partial(self._estimate, shared=False), self._allowed, unary).options

    def rivals(self, best: Sequence[int]) -> list[CandidatePlan]:
        """The best plans that split the longest kernel in other ways, as far as the effort allows."""
        variables = self._costs.variables
        longest = max(range(len(best)), key=lambda at: variables[at].seconds[best[at]])
        options = np.arange(len(self._unary[longest]))
        open_options = options[self._allowed.get(longest, options >= 0) & (options != best[longest])]
        if len(best) * len(open_options) * self._pricing_effort > _SEARCH_EFFORT:
            return []
        estimate = partial(self._estimate, shared=False)
        found = [self._solve(estimate, {**self._allowed, longest: options == each}) for each in open_options]
        nearest = sorted((each for each in found if np.isfinite(each.total)), key=lambda each: each.total)
        return [self._result(each.options) for each in nearest[:_MOST_RIVALS]]

    def with_multiplier(self, multiplier: float, later_multiplier: float, prefix: float) -> list[int]:
        """The best options under a Lagrange multiplier: seconds for each byte held throughout a call.

        Equal layers would all switch at one multiplier, so only the `prefix` of the program pays that one.
        """
        costs, unary, length = self._costs, list(self._unary), self._costs.position + 1
        first_users = {use.producer: use.user for use in reversed(costs.uses)}
        order = sorted(costs.layout_variables, key=lambda each: first_users.get(each, each.variable))
        rates = {}
        for at, each in enumerate(order):
            rates[each] = (multiplier if at < prefix * len(order) else later_multiplier) / length
            elements = [(layout.sharding.owned.volumes * self._scarcity).max() for layout in each.layouts]
            nbytes, lifetime = np.array(elements) * each.itemsize, each.last - each.first + 1
            unary[each.variable] = unary[each.variable] + rates[each] * nbytes * lifetime

        def price(use: UseEdge) -> Floats:
            held = rates.get(use.producer, multiplier / length) * use.costs.fetched_bytes
            return self._estimate(use, shared=False) + held

        return self._solve(price, self._allowed, unary).options

    def _estimate(self, use: UseEdge, shared: bool) -> Floats:
        users = self._costs.users[use.producer]
        return weighted(
            use.costs.reducing / users + use.costs.fetching / (users if shared else 1), use.producer.runs
        )

    def _least(self, use: UseEdge) -> Floats:
        """A lower bound: a tensor's exchanges take at least the mean of what its users would need alone."""
        return weighted(use.costs.least, use.producer.runs / self._costs.users[use.producer])

    def _solve(
        self, price: Callable[[UseEdge], Floats], allowed: OpenOptions, unary: Sequence[Floats] = ()
    ) -> Solution:
        note_progress("choosing splits")
        unary = [
            np.where(allowed[at], costs, np.inf) if at in allowed else costs
            for at, costs in enumerate(unary or self._unary)
        ]
        return solve(
            unary, [(use.producer.variable, use.user, use.expand(price(use))) for use in self._costs.uses]
        )

    def _result(self, options: Sequence[int]) -> CandidatePlan:
        if (key := tuple(options)) not in self._built:
            self._built[key] = self._build(options)
            self._effort += len(options) * self._pricing_effort / 2
        return self._built[key]

    def _total(self, options: Sequence[int]) -> float:
        bias = sum(
            variable.bias[option] for variable, option in zip(self._costs.variables, options, strict=True)
        )
        return self._result(options).timing.lockstep_seconds + float(bias)

    def _price_exactly(self, options: Sequence[int], budget: float) -> bool:
        """Replaces the bounds on a choice's exchanges by exact prices. False if all were exact already."""
        entries = dict.fromkeys(
            (use.costs, use.rows[options[use.producer.variable]], use.columns[options[use.user]])
            for use in self._costs.uses
        )
        inexact = [(costs, row, column) for costs, row, column in entries if costs.inexact[row, column]]
        self._effort += len(inexact) * self._pricing_effort
        # Beyond the budget the search ends, and nothing would read the prices.
        for costs, row, column in inexact if self._effort < budget else ():
            costs.price_exactly(row, column)
        return bool(inexact)

    def _branch_and_bound(self, best: list[int]) -> tuple[list[int], float]:
        # Once priced in full, the bound is exact but for the tensors that have several users.
        shared = [use for use in self._costs.uses if self._costs.users[use.producer] > 1]
        entangled = sorted({variable for use in shared for variable in (use.producer.variable, use.user)})
        entries = sum(len(use.rows) * len(use.columns) for use in self._costs.uses)
        branch = (len(self._unary) + len(self._costs.uses)) / 10 + entries / 20_000
        budget = self._effort + _SEARCH_EFFORT * (branch * _FEWEST_BRANCHES <= _SEARCH_EFFORT)
        order, ceiling = count(), self._total(best)
        pending: list[tuple[float, int, OpenOptions]] = [
            (self._solve(self._least, self._allowed).bound, next(order), self._allowed)
        ]
        while self._effort < budget:
            if not pending or pending[0][0] >= ceiling * (1 - _TOLERANCE):
                break
            allowed = heapq.heappop(pending)[2]
            self._effort += branch
            options, total, bound = self._solve(self._least, allowed)
            if not bound < ceiling * (1 - _TOLERANCE):
                continue
            if self._price_exactly(options, budget):
                heapq.heappush(pending, (bound, next(order), allowed))
                continue
            best = min(best, options, key=self._total)
            ceiling = self._total(best)
            if total < ceiling * (1 - _TOLERANCE):
                for others in self._all_but(options, allowed, entangled):
                    heapq.heappush(pending, (bound, next(order), others))
        open_bounds = [bound for bound, _, _ in pending if bound < ceiling * (1 - _TOLERANCE)]
        return best, min(open_bounds, default=ceiling)

    def _all_but(
        self, options: Sequence[int], allowed: OpenOptions, variables: Sequence[int]
    ) -> list[OpenOptions]:
        """Branches: partitions the allowed choices that differ from this one at any of the variables."""
        parts: list[OpenOptions] = []
        agreed = dict(allowed)
        for variable in variables:
            this = np.arange(len(self._unary[variable])) == options[variable]
            if (others := ~this & agreed.get(variable, True)).any():
                parts.append(agreed | {variable: others})
            agreed[variable] = this
        return parts
