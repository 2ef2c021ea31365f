"""Spread cuts along the dimensions and loops that run together, forwards and backwards."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from meshdsl.graph.ir import Alias, Control, Graph, walk
from meshdsl.graph.kernels import Kernel, Operand, Output, Subscript, Tensor
from meshdsl.planner.constraints import ShardingConstraint
from meshdsl.schedule.directives import AUTO
from meshdsl.sharding.cuts import Cut
from meshdsl.spmd.loop_dim_map import LoopDimMap, loop_dim_maps

Vertex = Tensor | Kernel
CutSite = tuple[Vertex, int]
"""A dimension of a tensor, or a loop of a kernel."""

_MOST_CUTS = 4
"""How many different cuts along the same axes a place passes on."""


class PropagationEdge(NamedTuple):
    link: LoopDimMap
    target: CutSite
    priority: int
    """Lower goes first: a cut is best taken unshifted, and else from what a kernel writes."""


class PropagationGraph:
    """Which places run together, and which tensors and kernels touch at all."""

    def __init__(self, graph: Graph) -> None:
        self.edges: dict[CutSite, list[PropagationEdge]] = defaultdict(list)
        self.neighbours: dict[Vertex, list[Vertex]] = defaultdict(list)
        self.alike: dict[Tensor, list[Tensor]] = defaultdict(list)
        """Tensors that correspond element by element."""
        for argument in graph.arguments:
            if argument.final:
                self._equate([argument.tensor, argument.final])
        for step, _ in walk(graph.nodes):
            if isinstance(step, Kernel):
                self._connect(step)
            elif isinstance(step, Alias):
                self._equate([step.result, step.source])
            elif isinstance(step, Control):
                for join in step.joins:
                    self._equate(
                        [*join.targets, *(source for source in join.sources if not source.undefined)]
                    )

    def _equate(self, tensors: list[Tensor]) -> None:
        for a, b in (pair for other in tensors[1:] for pair in ((tensors[0], other), (other, tensors[0]))):
            self.neighbours[a].append(b)
            self.alike[a].append(b)
            for dim in range(len(a.shape)):
                self.edges[a, dim].append(PropagationEdge(LoopDimMap(dim, dim, 1, 0, 1), (b, dim), 0))

    def _connect(self, kernel: Kernel) -> None:
        pairs = [(each, each.result) for each in kernel.outputs] + [
            (each, each.tensor) for each in kernel.operands
        ]
        elementwise = []
        for operand, tensor in pairs:
            found = list(loop_dim_maps(kernel, operand))
            # A tensor that is only overwritten has no say in the kernel's neighbours, nor they in it.
            unread = (
                isinstance(operand, Output)
                and not operand.keeps_contents
                and tensor.buffer is not operand.result.buffer
            )
            for link in found:
                priority = 0 if link.is_identity else 1 if isinstance(operand, Output) else 2
                # One slice of a stencil may start at 0 by chance, so a part of an input counts for least.
                is_whole = kernel.loops[link.loop].span == range(tensor.shape[link.dim])
                is_preferred = isinstance(operand, Output) or (link.is_identity and is_whole)
                forwards = priority if is_preferred else 3 + priority
                self.edges[tensor, link.dim].append(PropagationEdge(link, (kernel, link.loop), forwards))
                if not (tensor.undefined or unread):
                    self.edges[kernel, link.loop].append(PropagationEdge(link, (tensor, link.dim), priority))
            if not (tensor.undefined or unread):
                self.neighbours[tensor].append(kernel)
                self.neighbours[kernel].append(tensor)
                if _is_elementwise(kernel, operand):
                    elementwise.append(tensor)
        for tensor in elementwise:
            self.alike[tensor] += elementwise


def _is_elementwise(kernel: Kernel, operand: Operand) -> bool:
    shape = operand.tensor.shape
    identity = tuple(Subscript(((dim, 1),), 0, 0) for dim in range(len(shape)))
    accesses = {*operand.reads, *([operand.writes] if isinstance(operand, Output) else [])}
    spans = [loop.span for loop in kernel.loops if loop.kind == "parallel"]
    return accesses == {identity} and spans == list(map(range, shape)) and len(spans) == len(kernel.loops)


class CutPropagation:
    """The cuts that have reached each place."""

    def __init__(self, connections: PropagationGraph, required: Mapping[Tensor, ShardingConstraint]) -> None:
        self._edges = connections.edges
        self._required = required
        self.cuts: dict[CutSite, list[Cut]] = defaultdict(list)

    def flood(self, start: CutSite, cut: Cut) -> None:
        order, visited = count(), set[CutSite]()
        pending = [(0, next(order), start, cut)]
        while pending:
            _, _, place, cut = heapq.heappop(pending)
            if place in visited or not self._admits(place, cut, always=not visited):
                continue
            visited.add(place)
            self.cuts[place].append(cut)
            for link, (node, at), priority in self._edges.get(place, ()):
                if (node, at) not in visited:
                    moved = (
                        link.to_loop(cut)
                        if isinstance(node, Kernel)
                        else link.to_tensor(cut).clipped(node.shape[at])
                    )
                    heapq.heappush(pending, (priority, next(order), (node, at), moved))

    def _admits(self, place: CutSite, cut: Cut, always: bool) -> bool:
        node, at = place
        if cut in self.cuts[place]:
            return False
        if (
            isinstance(node, Tensor)
            and (required := self._required.get(node))
            and required.cuts[at] not in (AUTO, cut)
        ):
            return False
        return always or sum(each.axes == cut.axes for each in self.cuts[place]) < _MOST_CUTS


def reach(
    starts: Iterable[Vertex], neighbours: Mapping[Vertex, list[Vertex]], blocked: Mapping[Tensor, object]
) -> set[Vertex]:
    reached = set(starts)
    pending = list(reached)
    while pending:
        new = {
            node for node in neighbours.get(pending.pop(), ()) if node not in reached and node not in blocked
        }
        reached |= new
        pending += new
    return reached


def inherited(
    connections: PropagationGraph, required: Mapping[Tensor, ShardingConstraint]
) -> dict[Tensor, ShardingConstraint]:
    """For each tensor, the nearest requirement that reaches it through elementwise kernels alone."""
    found, pending = dict(required), deque(required)
    while pending:
        tensor = pending.popleft()
        for other in connections.alike.get(tensor, ()):
            if other not in found:
                found[other] = replace(found[tensor], location=None)
                pending.append(other)
    return found
