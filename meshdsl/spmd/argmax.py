"""Complete a distributed arg reduction, such as argmax, whose partial results must be merged in order."""

from dataclasses import replace

from meshdsl.graph.kernels import Tensor
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.ir import Allocation, Cause, SpmdValue
from meshdsl.spmd.kernel_partition import KernelSplit, ReadSet
from meshdsl.spmd.residency import ResidencyTracker
from meshdsl.spmd.steps import ArgReductionMergeStep, StackStep


def merge_arg_reduction(
    split: KernelSplit, partials: tuple[SpmdValue, ...], residency: ResidencyTracker
) -> tuple[SpmdValue, ...]:
    kernel = split.kernel
    # Any other reduction loop that is split has only one iteration.
    cuts = zip(kernel.loops, split.cuts, strict=True)
    _, descending = max(
        (len(loop.span), cut.descending) for loop, cut in cuts if cut and loop.kind == "reduction"
    )
    layers, results = [], []
    for partial in partials:
        sharding = partial.sharding
        assert sharding
        layers.append(
            gather_layers(
                partial, sharding, descending, residency, Cause(f'"{kernel.name}" splits a selection')
            )
        )
        results.append(SpmdValue(partial.tensor, Allocation(sharding.owned), (sharding.owned,), sharding))
    residency.steps.append(ArgReductionMergeStep(tuple(layers), tuple(results), kernel))
    return tuple(results)


def gather_layers(
    partial: SpmdValue, sharding: Sharding, descending: bool, residency: ResidencyTracker, cause: Cause
) -> SpmdValue:
    """All-gathers the partial results, as the layers of a tensor with one more dimension."""
    count = sharding.grid.extent(partial.partial)
    stacked = Tensor(replace(partial.tensor.buffer, shape=(count, *sharding.shape)))
    one_each = Cut(partial.partial, tuple(range(1, count)), descending)
    layered = Sharding(sharding.grid, stacked.shape, (one_each, *sharding.cuts))
    own_layer = SpmdValue(stacked, Allocation(layered.owned), (layered.owned,), layered)
    residency.steps.append(StackStep((partial,), (own_layer,)))
    return residency.copy(
        own_layer, ReadSet.of(replace(layered, cuts=(None, *sharding.cuts)).owned), cause, residency.steps
    )
