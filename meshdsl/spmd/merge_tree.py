"""Complete a reduction whose partial results a routine merges itself, such as the triangles of TSQR."""

from dataclasses import replace

import numpy as np

from meshdsl.graph.kernels import Tensor
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.ir import Allocation, Cause, SpmdValue, SpmdValues
from meshdsl.spmd.kernel_partition import KernelSplit, ReadSet
from meshdsl.spmd.residency import ResidencyTracker
from meshdsl.spmd.steps import RoutineMergeStep, StackStep
from meshdsl.support.element_types import Integers

MOST_LAYERS = 16
"""How many partial results are merged at once. More ranks take more levels."""


def merge_in_tree(split: KernelSplit, results: SpmdValues, residency: ResidencyTracker) -> SpmdValues:
    """Every rank repeats the merges above it, so nothing has to come back down the tree."""
    kernel, axes = split.kernel, results[0].partial
    count, positions = split.grid.extent(axes), split.grid.positions(axes)
    cause = Cause(f'"{kernel.name}" merges the results of its pieces', needed_at=kernel.location)
    fan_in, span = _fan_in(count), 1
    while span < count:
        # Each run of `span` positions has one partial result, which the first of them sends.
        own, runs = positions // span, -(-count // span)
        first = own - own % fan_in
        senders = Cut(axes, tuple(-(-position // span) for position in range(1, count)))
        layer = _as_layer(results[0], senders, runs, own)
        residency.steps.append(StackStep(results[:1], (layer,)))
        wanted = _with_layers(results[0].valid[0], first, np.minimum(first + fan_in, runs))
        layers = residency.copy(layer, ReadSet.of(wanted), cause, residency.steps)
        span *= fan_in
        merged = replace(results[0], partial=axes if span < count else ()), *map(replace, results[1:])
        residency.steps.append(
            RoutineMergeStep((*results, layers), (*merged, replace(layers)), kernel, own - first)
        )
        results = merged
    return results


def _fan_in(count: int) -> int:
    """The least that needs no more levels than the greatest does."""
    levels = next(each for each in range(1, count) if MOST_LAYERS**each >= count)
    return next(each for each in range(2, count + 1) if each**levels >= count)


def _as_layer(partial: SpmdValue, senders: Cut, count: int, own: Integers) -> SpmdValue:
    sharding = partial.sharding
    assert sharding
    stacked = Tensor(replace(partial.tensor.buffer, shape=(count, *sharding.shape)))
    held = _with_layers(sharding.owned, own, own + 1)
    return SpmdValue(
        stacked, Allocation(held), (held,), Sharding(sharding.grid, stacked.shape, (senders, *sharding.cuts))
    )


def _with_layers(boxes: Boxes, first: Integers, end: Integers) -> Boxes:
    return Boxes(np.column_stack([first, boxes.low]), np.column_stack([end, boxes.high]))
