"""Find the fastest choice of options, and a bound on how much faster any could be.

Estimates give the first plans. For a small program, branch and bound then prices every rival in full.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.planner.candidate_plan import CandidatePlan
from meshdsl.planner.cost_network import CostNetwork, UseEdge
from meshdsl.planner.resharding_cost import weighted
from meshdsl.solver.solve import Solution, solve
from meshdsl.spmd.machine import Machine
from meshdsl.support.element_types import Floats, Mask

_TOLERANCE = 1e-6
_SEARCH_EFFORT = 1500
"""In units of about a millisecond's work. Unlike a time, it is the same on every run."""
_FEWEST_BRANCHES = 20
"""A search that can't afford this many is not begun."""
_MOST_RIVALS = 4

Allowed = Mapping[int, Mask]
"""For some variables, the options that are open."""


class Optimum(NamedTuple):
    options: list[int]
    draft: CandidatePlan
    bound: float
    """No choice of options takes fewer seconds."""


class BranchAndBound:
    """`build` turns a choice of options into a schedule, which has its exact time."""

    def __init__(
        self,
        model: CostNetwork,
        machine: Machine,
        build: Callable[[Sequence[int]], CandidatePlan],
        allowed: Allowed,
    ) -> None:
        self._model, self._build, self._allowed = model, build, allowed
        self._effort, self._pricing_effort = 0.0, 1 + machine.grid.size**2 / 100
        self._scarcity = machine.scarcity
        self._built: dict[tuple[int, ...], CandidatePlan] = {}
        self._own = [each.seconds + each.bias for each in model.variables]

    def fastest(self) -> Optimum:
        # Users of one tensor may share an exchange, or need one each. Neither guess is always the better.
        guesses = [self._solve(partial(self._estimate, shared=each), self._allowed) for each in (False, True)]
        if np.isinf(guesses[0].total):
            raise Error(
                "a kernel with partial= is not given its terms where it needs them. Leave partial= out.",
                caller(),
            )
        best = min((guess.options for guess in guesses), key=self._total)
        best, bound = self._branch_and_bound(best)
        draft = self._result(best)
        return Optimum(best, draft, draft.seconds - max(0.0, self._total(best) - bound))

    def rivals(self, best: Sequence[int]) -> list[CandidatePlan]:
        """The best plans that split the longest kernel in other ways, as far as the effort allows."""
        variables = self._model.variables
        longest = max(range(len(best)), key=lambda at: variables[at].seconds[best[at]])
        options = np.arange(len(self._own[longest]))
        open_options = options[self._allowed.get(longest, options >= 0) & (options != best[longest])]
        if len(best) * len(open_options) * self._pricing_effort > _SEARCH_EFFORT:
            return []
        estimate = partial(self._estimate, shared=False)
        found = [self._solve(estimate, {**self._allowed, longest: options == each}) for each in open_options]
        nearest = sorted((each for each in found if np.isfinite(each.total)), key=lambda each: each.total)
        return [self._result(each.options) for each in nearest[:_MOST_RIVALS]]

    def with_multiplier(self, rent: float, later_rent: float, part: float) -> list[int]:
        """The best options if each byte costs a rent, in seconds, for the part of a call that it is held.

        Equal layers would all give way at one rent, so only the program's first `part` pays that one.
        """
        model, own, rents = self._model, list(self._own), {}
        first_users = {use.holder: use.user for use in reversed(model.uses)}
        order = sorted(model.every_holder, key=lambda holder: first_users.get(holder, holder.variable))
        for at, holder in enumerate(order):
            rents[holder] = (rent if at < part * len(order) else later_rent) / (model.steps + 1)
            largest = (
                np.array([(each.sharding.owned.volumes * self._scarcity).max() for each in holder.holdings])
                * holder.itemsize
            )
            own[holder.variable] = own[holder.variable] + rents[holder] * largest * (
                holder.last - holder.first + 1
            )

        def price(use: UseEdge) -> Floats:
            held = rents.get(use.holder, rent / (model.steps + 1)) * use.prices.fetched_bytes
            return self._estimate(use, shared=False) + held

        return self._solve(price, self._allowed, own).options

    def _estimate(self, use: UseEdge, shared: bool) -> Floats:
        users = self._model.users[use.holder]
        return weighted(
            use.prices.reducing / users + use.prices.fetching / (users if shared else 1), use.holder.runs
        )

    def _least(self, use: UseEdge) -> Floats:
        """A tensor's exchanges take at least as long as the mean of those that its users would need alone."""
        return weighted(use.prices.least, use.holder.runs / self._model.users[use.holder])

    def _solve(
        self, price: Callable[[UseEdge], Floats], allowed: Allowed, own: Sequence[Floats] = ()
    ) -> Solution:
        own = [
            np.where(allowed[at], costs, np.inf) if at in allowed else costs
            for at, costs in enumerate(own or self._own)
        ]
        return solve(
            own, [(use.holder.variable, use.user, use.spread(price(use))) for use in self._model.uses]
        )

    def _result(self, options: Sequence[int]) -> CandidatePlan:
        if (key := tuple(options)) not in self._built:
            self._built[key] = self._build(options)
            self._effort += len(options) * self._pricing_effort / 2
        return self._built[key]

    def _total(self, options: Sequence[int]) -> float:
        bias = sum(
            variable.bias[option] for variable, option in zip(self._model.variables, options, strict=True)
        )
        return self._result(options).seconds + float(bias)

    def _settle(self, options: Sequence[int], budget: float) -> bool:
        """Prices the exchanges of a choice in full. True if that was still to be done for any."""
        entries = dict.fromkeys(
            (use.prices, use.rows[options[use.holder.variable]], use.columns[options[use.user]])
            for use in self._model.uses
        )
        unsettled = [
            (prices, row, column) for prices, row, column in entries if prices.unsettled[row, column]
        ]
        self._effort += len(unsettled) * self._pricing_effort
        # Beyond the budget the search ends, and nothing would read the prices.
        for prices, row, column in unsettled if self._effort < budget else ():
            prices.settle(row, column)
        return bool(unsettled)

    def _branch_and_bound(self, best: list[int]) -> tuple[list[int], float]:
        # Once priced in full, the bound is exact but for the tensors that have several users.
        shared = [use for use in self._model.uses if self._model.users[use.holder] > 1]
        entangled = sorted({variable for use in shared for variable in (use.holder.variable, use.user)})
        entries = sum(len(use.rows) * len(use.columns) for use in self._model.uses)
        branch = (len(self._own) + len(self._model.uses)) / 10 + entries / 20_000
        budget = self._effort + _SEARCH_EFFORT * (branch * _FEWEST_BRANCHES <= _SEARCH_EFFORT)
        order, ceiling = count(), self._total(best)
        pending: list[tuple[float, int, Allowed]] = [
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
            if self._settle(options, budget):
                heapq.heappush(pending, (bound, next(order), allowed))
                continue
            best = min(best, options, key=self._total)
            ceiling = self._total(best)
            if total < ceiling * (1 - _TOLERANCE):
                for others in self._all_but(options, allowed, entangled):
                    heapq.heappush(pending, (bound, next(order), others))
        open_bounds = [bound for bound, _, _ in pending if bound < ceiling * (1 - _TOLERANCE)]
        return best, min(open_bounds, default=ceiling)

    def _all_but(self, options: Sequence[int], allowed: Allowed, variables: Sequence[int]) -> list[Allowed]:
        """Parts the allowed choices that differ from this one at any of the variables."""
        parts: list[Allowed] = []
        agreed = dict(allowed)
        for variable in variables:
            this = np.arange(len(self._own[variable])) == options[variable]
            if (others := ~this & agreed.get(variable, True)).any():
                parts.append(agreed | {variable: others})
            agreed[variable] = this
        return parts
