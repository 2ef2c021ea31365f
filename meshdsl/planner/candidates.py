"""The splits and shardings that are worth weighing, given what the annotations reach."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.graph.ir import Graph, kernels, walk
from meshdsl.graph.kernels import Kernel, Loop, Tensor
from meshdsl.planner.constraints import Constraints
from meshdsl.planner.load_balance import Shares
from meshdsl.planner.propagation import CutPropagation, CutSite, PropagationGraph, Vertex, reach
from meshdsl.schedule.directives import AUTO
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.grid import Axes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.analysis import roofline
from meshdsl.spmd.kernel_partition import Split
from meshdsl.spmd.loop_dim_map import loop_dim_maps
from meshdsl.spmd.machine import Machine
from meshdsl.spmd.partial_sums import has_inexact_factor, partial_options, possible_terms
from meshdsl.support.element_types import Floats

Cuts = tuple[Cut | None, ...]

_MOST_CANDIDATES = 96
_TOLERATED_IMBALANCE = 1.1
_NEGLIGIBLE_SECONDS = 1e-6


class Candidates:
    def __init__(
        self,
        graph: Graph,
        machine: Machine,
        shares: Shares,
        constraints: Constraints,
        connections: PropagationGraph,
    ) -> None:
        self._machine, self._shares, self._constraints = machine, shares, constraints
        self._asked = CutPropagation(connections, constraints.tensors)
        self._even = CutPropagation(connections, {})
        self._terms = possible_terms(
            graph, {*constraints.tensors, *(tensor for _, tensor in constraints.uses)}
        )
        self._spread_annotations()
        if _is_worth_sharing(graph, machine):
            self._spread_even_cuts(graph, connections)
        pins: dict[tuple[int, ...], list[Vertex]] = {}
        for tensor, required in constraints.tensors.items():
            if required.ranks:
                pins.setdefault(required.ranks, []).append(tensor)
        for (kernel, _), required in constraints.uses.items():
            if required.ranks:
                pins.setdefault(required.ranks, []).append(kernel)
        self._pins = {
            ranks: reach(nodes, connections.neighbours, constraints.tensors) for ranks, nodes in pins.items()
        }

    def splits(self, kernel: Kernel) -> list[tuple[Split, bool]]:
        """Each with whether it departs from the annotations that reach the kernel."""
        grid = self._machine.grid
        if split := self._constraints.kernels.get(kernel):
            if not self._can_take_terms(split):
                raise Error(
                    f'"{kernel.name}" is given no sums that it alone uses. Leave out partial=.', caller()
                )
            return [(split, False)]
        splits = self._reduced_splits(kernel)
        if any(operand.tensor in self._terms for operand in kernel.operands) and not has_inexact_factor(
            kernel
        ):
            unreduced = (
                (replace(split, partial=axes), departs)
                for split, departs in splits
                if not split.ranks
                for axes in partial_options(kernel, split.cuts, grid)
            )
            return splits + [option for option in unreduced if self._can_take_terms(option[0])]
        return splits

    def _can_take_terms(self, split: Split) -> bool:
        return all(each.tensor in self._terms for each in split.kernel.operands if split.takes_terms(each))

    def _reduced_splits(self, kernel: Kernel) -> list[tuple[Split, bool]]:
        grid = self._machine.grid
        asked = [self._asked.cuts[kernel, at] for at in range(len(kernel.loops))]
        start = self._bound_cuts(kernel)
        following = _maximal(start, asked)
        # A look-up stays with its table, even if moving a small table would be quicker.
        guards = [
            sum(bool(cut) and loop.guard for cut, loop in zip(base, kernel.loops, strict=True))
            for base in following
        ]
        following = [base for base, count in zip(following, guards, strict=True) if count == max(guards)]
        kept = self._extended(kernel, following)
        others = [] if max(guards) else self._extended(kernel, _combinations(start, asked))
        generates = not kernel.inputs and not any(output.keeps_contents for output in kernel.outputs)
        pinned = (
            []
            if any(start)
            else [(Split(grid, kernel, start, ranks), False) for ranks in self._pins_at(kernel)]
        )
        return pinned + [
            (Split(grid, kernel, cuts), cuts not in kept and not generates)
            for cuts in kept | dict.fromkeys(others)
        ]

    def shardings(self, tensor: Tensor) -> list[Sharding]:
        grid, dims = self._machine.grid, range(len(tensor.shape))
        asked = [self._asked.cuts[tensor, dim] for dim in dims]
        if required := self._constraints.tensors.get(tensor):
            free = [
                asked[dim] + self._even.cuts[tensor, dim] if required.cuts[dim] is AUTO else []
                for dim in dims
            ]
            options = dict.fromkeys(_combinations(required.sharding(grid, tensor).cuts, free))
            return [Sharding(grid, tensor.shape, cuts, required.ranks) for cuts in options]
        whole = (None,) * len(dims)
        pinned = [Sharding(grid, tensor.shape, whole, ranks) for ranks in self._pins_at(tensor)]
        return pinned + [
            Sharding(grid, tensor.shape, cuts) for cuts in self._extended(tensor, _combinations(whole, asked))
        ]

    def _extended(self, node: Vertex, bases: Iterable[Cuts]) -> dict[Cuts, None]:
        """The bases, and the ways to add even cuts to them along the axes that they leave free."""
        options = dict.fromkeys(islice(bases, _MOST_CANDIDATES))
        for base in list(options):
            even = [self._even.cuts[node, at] for at in range(len(base))]
            # If there are too many, those that use the most axes are the likeliest to be good.
            ways = sorted(
                islice(_combinations(base, even), 100 * _MOST_CANDIDATES),
                key=lambda cuts: -sum(len(cut.axes) for cut in cuts if cut),
            )
            options |= dict.fromkeys(ways[: max(1, _MOST_CANDIDATES - len(options))])
        return options

    def _pins_at(self, node: Vertex) -> list[tuple[int, ...]]:
        return [ranks for ranks, reached in self._pins.items() if node in reached]

    def _bound_cuts(self, kernel: Kernel) -> Cuts:
        """What `split` and `at=` fix of the kernel's loops."""
        cuts: list[Cut | None] = [None] * len(kernel.loops)
        for at, directive in self._constraints.loops.get(kernel, {}).items():
            cuts[at] = next(cut for cut in self._asked.cuts[kernel, at] if cut.axes == directive.axes)
        for (_, at), cut in self._cuts_at_uses(kernel):
            if _fits(tuple(cuts), at, cut):
                cuts[at] = cut
        return tuple(cuts)

    def _cuts_at_uses(self, kernel: Kernel) -> Iterator[tuple[CutSite, Cut]]:
        for operand in kernel.operands:
            if required := self._constraints.uses.get((kernel, operand.tensor)):
                for link in loop_dim_maps(kernel, operand):
                    if isinstance(cut := required.cuts[link.dim], Cut):
                        yield (kernel, link.loop), link.to_loop(cut)

    def _spread_annotations(self) -> None:
        for tensor, required in self._constraints.tensors.items():
            for dim, cut in enumerate(required.cuts):
                if isinstance(cut, Cut):
                    self._asked.flood((tensor, dim), cut)
        for kernel in dict.fromkeys(kernel for kernel, _ in self._constraints.uses):
            for place, cut in self._cuts_at_uses(kernel):
                self._asked.flood(place, cut)
        for kernel, split in self._constraints.kernels.items():
            for at, cut in enumerate(split.cuts):
                if cut:
                    self._asked.flood((kernel, at), cut)
        for kernel, directives in self._constraints.loops.items():
            for at, directive in directives.items():
                if not any(cut.axes == directive.axes for cut in self._asked.cuts[kernel, at]):
                    self._asked.flood(
                        (kernel, at), self._shares.balanced_cut(directive.axes, kernel.loops[at])
                    )

    def _spread_even_cuts(self, graph: Graph, connections: PropagationGraph) -> None:
        arguments = [argument.tensor for argument in graph.arguments]
        tensors = [*arguments, *(node for node in connections.neighbours if isinstance(node, Tensor))]
        for axes in self._machine.axis_sets:
            for tensor in tensors:
                for dim, extent in enumerate(tensor.shape):
                    if extent > 1 and not any(cut.axes == axes for cut in self._even.cuts[tensor, dim]):
                        self._even.flood((tensor, dim), self._shares.even_cut(axes, extent))
            for kernel in kernels(graph):
                for shares in dict.fromkeys([self._shares, self._shares.for_kernel(kernel)]):
                    for at, loop in enumerate(kernel.loops):
                        if loop.splittable and len(loop.span) > 1 and not loop.guard:
                            self._spread_if_better((kernel, at), loop, axes, shares)

    def _spread_if_better(self, place: CutSite, loop: Loop, axes: Axes, shares: Shares) -> None:
        """Offers the cut that balances this loop, unless the cuts of its tensors nearly do."""
        balanced = shares.balanced_cut(axes, loop)
        rivals = [cut for cut in self._even.cuts[place] if cut.axes == axes]
        if balanced not in rivals:
            best, *others = (_load(loop, cut, shares.along(axes)) for cut in (balanced, *rivals))
            if all(load > best * _TOLERATED_IMBALANCE for load in others):
                self._even.flood(place, balanced)


def _is_worth_sharing(graph: Graph, machine: Machine) -> bool:
    """Whether the whole program takes longer than the message that would start a second rank."""
    least = min(_NEGLIGIBLE_SECONDS, machine.channel(machine.axes).latency)
    times = (
        count * roofline.seconds(Split.unsplit(step), machine.network)
        for step, count in walk(graph.nodes)
        if isinstance(step, Kernel)
    )
    return any(total > least for total in accumulate(times))


def _load(loop: Loop, cut: Cut, weights: Floats) -> float:
    """How much longer the busiest position takes than if the work were shared perfectly."""
    points, done = roofline.cumulative_work(loop)
    starts, stops = cut.pieces(loop.span.start, loop.span.stop)
    return float(((np.interp(stops, points, done) - np.interp(starts, points, done)) / weights).max())


def _fits(cuts: Cuts, at: int, cut: Cut) -> bool:
    return cuts[at] is None and all(other is None or set(cut.axes).isdisjoint(other.axes) for other in cuts)


def _combinations(start: Cuts, offers: Sequence[Sequence[Cut]], at: int = 0) -> Iterator[Cuts]:
    """The ways to add offered cuts with no axis used twice: first none, then those on outer places."""
    yield start
    for place in range(at, len(start)):
        for cut in offers[place]:
            if _fits(start, place, cut):
                yield from _combinations((*start[:place], cut, *start[place + 1 :]), offers, place + 1)


def _maximal(start: Cuts, offers: Sequence[Sequence[Cut]]) -> list[Cuts]:
    full = (
        cuts
        for cuts in _combinations(start, offers)
        if not any(_fits(cuts, at, cut) for at, offered in enumerate(offers) for cut in offered)
    )
    return list(islice(full, _MOST_CANDIDATES))
