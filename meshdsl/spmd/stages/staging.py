"""Decide a pipeline: where its stages begin, how many microbatches it has, and in which order they go."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from meshdsl.errors import Error, suggest
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.schedule.directives import INTERLEAVED, ONE_F_ONE_B, Pipeline
from meshdsl.schedule.numbering import labelled
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.decisions import Decisions
from meshdsl.spmd.machine import Machine
from meshdsl.spmd.stages.balance import LayerCosts
from meshdsl.spmd.stages.network import LayeredNetwork
from meshdsl.spmd.stages.placement import Placement

_INTERLEAVED_CHUNKS = 2
"""For each stage, by default."""


@dataclass(frozen=True, eq=False)
class Staging:
    network: LayeredNetwork
    grid: Grid
    starts: tuple[int, ...]
    """The first layer of each chunk but the first. The chunks are dealt out to the stages in turn."""
    microbatches: int
    order: str
    batch: Cut | None
    """How the other axes cut the batch."""
    overlaps: bool
    """Its handovers are to run beside kernels."""

    @property
    def stages(self) -> int:
        return self.grid.extent(self.network.directive.axes)

    @property
    def chunks(self) -> int:
        return len(self.starts) + 1

    @cached_property
    def positions(self) -> dict[Kernel, int]:
        """Each flowing kernel's position on the way through the chunks and back."""
        layers, last = self.network.layers, 2 * self.chunks - 1
        found = {}
        for kernel, position in layers.positions.items():
            chunk = bisect_right(self.starts, layers.of(kernel))
            found[kernel] = chunk if position < len(layers) else last - chunk
        if max(found.values()) > self.chunks:
            return found
        return {kernel: min(position, self.chunks - 1) for kernel, position in found.items()}  # Inference.

    def stage_of(self, kernel: Kernel) -> int:
        return bisect_right(self.starts, self.network.layers.of(kernel)) % self.stages

    @cached_property
    def placement(self) -> Placement:
        network = self.network
        stages = {kernel: self.stage_of(kernel) for kernel in network.flow.loops}
        return Placement(network.flat.graph, network.families, stages, self.grid, network.directive.axes)

    @cached_property
    def directive(self) -> Pipeline:
        """With all that the planner decided."""
        network = self.network
        name = labelled(each.tensor for each in network.flat.graph.arguments)[network.flow.argument]
        return replace(
            network.directive,
            batch=(name, network.flow.dim),
            microbatches=self.microbatches,
            order=self.order,
            starts=tuple(network.layers.names[each][0] for each in self.starts),
        )


class Stages(NamedTuple):
    """What a plan with a pipeline states in its schedule."""

    staging: Staging
    shardings: dict[Tensor, Sharding]
    """Along the mesh's other axes."""


def staged(network: LayeredNetwork, decisions: Decisions, machine: Machine, overlaps: bool) -> Staging:
    """`decisions` are about the mesh's other axes."""
    directive, stages = network.directive, machine.grid.extent(network.directive.axes)
    order, chunks = _order_and_chunks(directive, stages)
    _check_layers(network, chunks)
    costs, batch = LayerCosts(network, decisions, machine), _batch_cut(network, decisions)
    starts = _named_starts(network, directive.starts) if directive.starts else costs.balanced(chunks)
    firsts, stops = (batch or Cut((), ())).pieces(0, network.flow.rows)
    rows = int(np.max(stops - firsts))
    if (directive.microbatches or 0) > rows:
        raise Error(
            f'a rank has at most {rows} rows of "{network.flow.argument.name}", which make no '
            f"{directive.microbatches} microbatches. Ask for {rows} or fewer, or name the batch with batch=.",
            directive.location,
        )
    microbatches = directive.microbatches or costs.best_microbatches(rows, chunks)
    return Staging(network, machine.grid, starts, microbatches, order, batch, overlaps and microbatches > 1)


def _order_and_chunks(directive: Pipeline, stages: int) -> tuple[str, int]:
    if not directive.starts:
        order = directive.order or ONE_F_ONE_B
        return order, stages * (_INTERLEAVED_CHUNKS if order == INTERLEAVED else 1)
    chunks = len(directive.starts) + 1
    order = directive.order or (INTERLEAVED if chunks > stages else ONE_F_ONE_B)
    if chunks % stages or (chunks > stages) != (order == INTERLEAVED):
        raise Error(
            f'starts= cuts the layers into {chunks} runs, for {stages} stages in the order "{order}". Give '
            f'{stages - 1} starts, or {2 * stages - 1} with order="{INTERLEAVED}".',
            directive.location,
        )
    return order, chunks


def _check_layers(network: LayeredNetwork, chunks: int) -> None:
    flow, count = network.flow, len(network.layers)
    if count >= chunks:
        return
    found = f'dimension {flow.dim} of "{flow.argument.name}" flows through {count} layer{"s" * (count != 1)}'
    if flow.obstacles:
        found += (
            f', as far as "{flow.obstacles[0].name}" at {flow.obstacles[0].location}, which mixes its rows'
        )
    raise Error(
        f"{found}, and this pipeline needs {chunks}. A layer begins where a new weight is used. Take fewer "
        "stages, name the batch with batch=, or name a loop whose iterations are the layers. Of a loop over "
        "training steps, plan one step.",
        network.directive.location,
    )


def _named_starts(network: LayeredNetwork, names: Sequence[int | str]) -> tuple[int, ...]:
    known = {name: layer for layer, own in enumerate(network.layers.names) for name in own}
    for name in (each for each in names if each not in known):
        raise Error(
            f"no layer begins at {name!r}. {suggest(str(name), list(map(str, known)))}",
            network.directive.location,
        )
    starts = tuple(known[each] for each in names)
    if any(one >= other for one, other in pairwise([0, *starts])):
        raise Error(
            f"starts={list(names)} leaves a stage without layers. List them in the order in which they run, "
            "and leave out the first.",
            network.directive.location,
        )
    return starts


def _batch_cut(network: LayeredNetwork, decisions: Decisions) -> Cut | None:
    """That of the kernel with the most work."""
    flow = network.flow
    kernel = max(flow.loops, key=lambda each: each.operations)
    original, loops = network.flat.origins[kernel]
    at = loops[flow.loops[kernel]]
    if at is None or not (cut := decisions.splits[original].cuts[at]) or cut.block:
        return None
    return cut.mapped(1, 0, len(kernel.loops[flow.loops[kernel]].span) // flow.rows).clipped(flow.rows)
