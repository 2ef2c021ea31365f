"""A program's open choices as variables, with what each option costs alone and beside its neighbours'."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.graph.ir import Alias, Control, Graph, Node, Read, kernels
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.planner.candidates import Candidates
from meshdsl.planner.constraints import Constraints, ShardingConstraint
from meshdsl.planner.load_balance import Shares
from meshdsl.planner.propagation import PropagationGraph, inherited
from meshdsl.planner.resharding_cost import OperandLayout, ReshardingCosts, ValueLayout
from meshdsl.planner.strategies import StrategyTables
from meshdsl.schedule.directives import AUTO
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.decisions import Decisions, TensorUse
from meshdsl.spmd.kernel_partition import Split
from meshdsl.spmd.machine import Machine
from meshdsl.support.element_types import Floats, Integers, Mask

_SECONDS_PER_BYTE_HELD = 1e-12
"""A token rent, so that of two equally fast shardings the smaller wins."""
_SECONDS_PER_PLACE = 1e-15
"""A token cost for standing later among the options, which settles ties for the outer loops."""
_LATENCIES_TO_DEPART = 16
"""A kernel that an annotation reaches keeps that split, unless leaving it saves this many messages."""

Item = TypeVar("Item", bound=Hashable)


class UnaryCosts(NamedTuple):
    seconds: Floats
    """The time that each option takes, over one call."""
    bias: Floats
    """What the planner adds to that for its preferences, in seconds."""


@dataclass(eq=False)
class LayoutVariable:
    """The variable that decides where a tensor is, with how the tensor is held under each of its options."""

    variable: int
    holdings: Sequence[ValueLayout]
    itemsize: int
    runs: float
    """How often the tensor is made. Its exchanges run as often, however deep in loops its users are."""
    first: int
    last: int
    """The steps that make it and that last use it."""


class UseEdge(NamedTuple):
    holder: LayoutVariable
    user: int
    prices: ReshardingCosts
    rows: Integers
    columns: Integers
    """The prices' row for each of the holder's options, and their column for each of the user's."""

    def spread(self, table: Floats) -> Floats:
        return table[self.rows[:, None], self.columns]


class CostNetwork:
    def __init__(self, graph: Graph, machine: Machine, shares: Shares, constraints: Constraints) -> None:
        connections = PropagationGraph(graph)
        passed_on = inherited(connections, constraints.tensors)
        boundary = [*(each.tensor for each in graph.arguments), *graph.results]
        self.required = constraints.tensors | {
            each: passed_on[each] for each in boundary if each in passed_on
        }
        if not (constraints.tensors or constraints.uses or constraints.loops or constraints.kernels):
            # With annotations a sum comes back whole, as users expect. With none it may stay in pieces.
            sums = {each.result for kernel in kernels(graph) for each in kernel.outputs if each.combiner}
            self.required = {
                each: ShardingConstraint((AUTO,) * len(each.shape)) for each in graph.results if each in sums
            }
        self.required = {each: bound for each, bound in self.required.items() if each not in constraints.ties}
        self.variables: list[UnaryCosts] = []
        self.uses: list[UseEdge] = []
        self.holders: dict[Tensor, LayoutVariable] = {}
        self.every_holder: list[LayoutVariable] = []
        self.steps = 0
        self._machine, self._constraints = machine, constraints
        self._locations: dict[Tensor | TensorUse, Location | None] = {
            **{tensor: each.location for tensor, each in constraints.tensors.items()},
            **{use: each.location for use, each in constraints.uses.items()},
        }
        self._candidates = Candidates(
            graph, machine, shares, replace(constraints, tensors=self.required), connections
        )
        self._menus, self._prices = StrategyTables(machine), cache(partial(ReshardingCosts, machine))
        self._splits: dict[Kernel, tuple[int, list[Split]]] = {}
        self._homes: dict[Tensor, LayoutVariable] = {}

        given = [argument.tensor for argument in (*graph.arguments, *graph.parameters)]
        for tensor in given:
            self.holders[tensor] = self._homes[tensor] = self._home(tensor, 1)
        self._add_steps(graph.nodes, 1)
        for argument in graph.arguments:
            if argument.final:
                self._deliver(argument.final, self._homes[argument.tensor])
        end = self._add([0.0], [0.0])
        for tensor in graph.results:
            self._use(tensor, end, [OperandLayout(())])
        for holder in (self.holders[tensor] for tensor in (*given, *graph.results) if not tensor.undefined):
            holder.first, holder.last = 0, self.steps
        self.users = Counter(use.holder for use in self.uses)

    def decisions(self, options: Sequence[int]) -> Decisions:
        def sharding(holder: LayoutVariable) -> Sharding:
            return holder.holdings[options[holder.variable]].sharding

        grid = self._machine.grid
        return Decisions(
            {kernel: splits[options[variable]] for kernel, (variable, splits) in self._splits.items()},
            {tensor: sharding(holder) for tensor, holder in self._homes.items()},
            {
                tensor: sharding(self.holders[tensor])
                for tensor in (*self.required, *self._constraints.ties)
                if tensor in self.holders
            },
            {use: required.sharding(grid, use[1]) for use, required in self._constraints.uses.items()},
            self._locations,
        )

    def avoiding(self, tensor: Tensor, sharding: Sharding) -> dict[int, Mask]:
        """The options under which a tensor lies in other boxes than these."""
        holder = self.holders[tensor]
        if not any(others := [each.sharding.owned != sharding.owned for each in holder.holdings]):
            raise Error(f'"{tensor.name}" can have no other sharding.')
        return {holder.variable: np.array(others)}

    def _add(self, seconds: Sequence[float] | Floats, bias: Sequence[float] | Floats) -> int:
        self.variables.append(
            UnaryCosts(np.asarray(seconds), bias + _SECONDS_PER_PLACE * np.arange(len(bias)))
        )
        return len(self.variables) - 1

    def _holder(
        self, variable: int, holdings: Sequence[ValueLayout], tensor: Tensor, runs: float
    ) -> LayoutVariable:
        self.every_holder.append(
            LayoutVariable(variable, holdings, tensor.itemsize, runs, self.steps, self.steps)
        )
        return self.every_holder[-1]

    def _home(self, tensor: Tensor, runs: float) -> LayoutVariable:
        shardings = self._candidates.shardings(tensor)
        rent = [
            int(each.owned.volumes.max()) * tensor.itemsize * _SECONDS_PER_BYTE_HELD for each in shardings
        ]
        return self._holder(
            self._add(np.zeros(len(rent)), rent), list(map(ValueLayout, shardings)), tensor, runs
        )

    def _define(self, tensor: Tensor, holder: LayoutVariable) -> None:
        self.holders[tensor] = holder
        if tensor in self.required or tensor in self._constraints.ties:
            argument = self._constraints.ties.get(tensor)
            home = replace(self._homes[argument]) if argument else self._home(tensor, holder.runs)
            self._deliver(tensor, home)
            self.holders[tensor] = home

    def _deliver(self, tensor: Tensor, home: LayoutVariable) -> None:
        self._use(tensor, home.variable, [OperandLayout.of(each.sharding) for each in home.holdings])

    def _use(self, tensor: Tensor, user: int, wants: Sequence[OperandLayout]) -> None:
        if not tensor.undefined:
            self._connect(self.holders[tensor], user, wants)

    def _connect(self, holder: LayoutVariable, user: int, wants: Sequence[OperandLayout]) -> None:
        holder.last = self.steps
        (holdings, rows), (distinct_wants, columns) = _distinct(holder.holdings), _distinct(wants)
        self.uses.append(
            UseEdge(holder, user, self._prices(holdings, distinct_wants, holder.itemsize), rows, columns)
        )

    def _add_steps(self, steps: list[Node], runs: float) -> None:
        for step in steps:
            self.steps += 1
            match step:
                case Kernel():
                    self._add_kernel(step, runs)
                case Alias():
                    self._define(step.result, self.holders.get(step.source) or self._home(step.result, runs))
                case Read():
                    everywhere = Sharding.replicated(self._machine.grid, step.tensor.shape)
                    self._use(step.tensor, self._add([0.0], [0.0]), [OperandLayout.of(everywhere)])
                case Control():
                    self._add_control(step, runs)

    def _add_control(self, control: Control, runs: float) -> None:
        inside = runs * control.repeats
        homes = [self._home(join.targets[0], inside) for join in control.joins]
        for join, home in zip(control.joins, homes, strict=True):
            for target in join.targets:
                self._homes[target] = home
                self._define(target, replace(home, runs=runs if target in control.results else inside))
        for block in control.blocks:
            self._add_steps(block.nodes, inside)
        for join, home in zip(control.joins, homes, strict=True):
            home.last = self.steps
            for source in join.sources:
                self._deliver(source, home)

    def _add_kernel(self, kernel: Kernel, runs: float) -> None:
        options = self._candidates.splits(kernel)
        splits = [split for split, _ in options]
        menu = self._menus.of(splits)
        departure = _LATENCIES_TO_DEPART * self._machine.channel(self._machine.axes).latency
        variable = self._add(runs * menu.seconds, [runs * departure * departs for _, departs in options])
        self._splits[kernel] = variable, splits
        for tensor, wants in zip(
            dict.fromkeys(each.tensor for each in kernel.operands), menu.wants, strict=True
        ):
            if (required := self._constraints.uses.get((kernel, tensor))) and not tensor.undefined:
                holding = ValueLayout(required.sharding(self._machine.grid, tensor))
                self._deliver(
                    tensor, stand_in := self._holder(self._add([0.0], [0.0]), [holding], tensor, runs)
                )
                self._connect(stand_in, variable, wants)
            else:
                self._use(tensor, variable, wants)
        for output, holdings in zip(kernel.outputs, menu.holdings, strict=True):
            self._define(output.result, self._holder(variable, holdings, output.result, runs))


def _distinct(items: Sequence[Item]) -> tuple[tuple[Item, ...], Integers]:
    positions: dict[Item, int] = {}
    numbers = [positions.setdefault(item, len(positions)) for item in items]
    return tuple(positions), np.array(numbers)
