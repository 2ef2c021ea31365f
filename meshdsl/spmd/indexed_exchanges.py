"""Add the steps of a kernel's indexed exchanges, each as far outside the loops as its operands allow."""

from collections.abc import Collection, Sequence

from meshdsl.graph.analysis.inspectors import inspectors
from meshdsl.graph.kernels import Tensor
from meshdsl.spmd.indexed_steps import InspectStep, RowExchangeStep
from meshdsl.spmd.ir import Allocation, Cause, SpmdValue
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.residency import ResidencyTracker


def fetch_rows(
    split: KernelSplit,
    inputs: Sequence[SpmdValue],
    residency: ResidencyTracker,
    constants: Collection[Tensor],
    cause: Cause,
) -> list[SpmdValue]:
    """Inspects every indexed operand. Gives the kernel's inputs, with a window for each that is indexed."""
    values, blocks = list(inputs), residency.hoisting_blocks
    depths = [residency.depth(each.tensor) for each in inputs]
    for position, layout in split.row_layouts.items():
        inspector = inspectors(split.kernel)[position]
        is_fixed = not inspector.kernel.symbols
        depth = max(depths[at] for at in inspector.inputs) if is_fixed else len(blocks) - 1
        indices = tuple(values[at] for at in inspector.inputs)
        once = is_fixed and all(each.tensor in constants for each in indices)
        blocks[depth].append(InspectStep(indices, (), split, layout, once, cause=cause))
        if position < len(inputs):
            room = Allocation(layout.window, layout.touched)
            source, values[position] = (
                values[position],
                SpmdValue(values[position].tensor, room, (layout.window,)),
            )
            depths[position] = max(depth, depths[position])
            blocks[depths[position]].append(
                RowExchangeStep((source,), (values[position],), split, layout, cause=cause)
            )
    return values


def reduce_rows(split: KernelSplit, position: int, partial: SpmdValue, cause: Cause) -> RowExchangeStep:
    """Completes an indexed output."""
    sharding = split.row_sharding(position)
    result = SpmdValue(partial.tensor, Allocation(sharding.owned), (sharding.owned,), sharding)
    return RowExchangeStep((partial,), (result,), split, split.row_layouts[position], cause=cause)
