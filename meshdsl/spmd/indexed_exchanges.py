"""Add the steps of a kernel's indexed exchanges, each as far outside the loops as its operands allow."""

from collections.abc import Mapping, Sequence

from meshdsl.graph.analysis.index_arrays import fixed_origins
from meshdsl.graph.analysis.inspectors import inspectors
from meshdsl.graph.kernels import Tensor
from meshdsl.spmd.indexed_steps import InitRowsStep, InspectStep, RowExchangeStep
from meshdsl.spmd.ir import Allocation, Cause, SpmdValue
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.residency import ResidencyTracker


def open_windows(
    split: KernelSplit,
    operands: Sequence[SpmdValue],
    residency: ResidencyTracker,
    fixed: Mapping[Tensor, frozenset[int]],
    cause: Cause,
) -> list[SpmdValue]:
    """Inspects every indexed operand. Gives the kernel's operands, with windows in the place of those."""
    values, blocks = list(operands), residency.hoisting_blocks
    depths = [residency.depth(each.tensor) for each in operands]
    for position, layout in split.row_layouts.items():
        inspector = inspectors(split.kernel)[position]
        kernel, indices = inspector.kernel, tuple(values[at] for at in inspector.inputs)
        depth = len(blocks) - 1 if kernel.symbols else max(depths[at] for at in inspector.inputs)
        arguments = fixed_origins(kernel, kernel.inputs, fixed)
        blocks[depth].append(InspectStep(indices, (), split, layout, arguments, cause=cause))
        source = values[position]
        values[position] = window = SpmdValue(
            source.tensor, Allocation(layout.window, layout.touched), (layout.window,)
        )
        if position < len(split.kernel.inputs):
            depths[position] = max(depth, depths[position])
            blocks[depths[position]].append(RowExchangeStep((source,), (window,), split, layout, cause=cause))
        else:
            residency.steps.append(InitRowsStep((source,), (window,), split, layout))
    return values


def reduce_rows(split: KernelSplit, position: int, partial: SpmdValue, cause: Cause) -> RowExchangeStep:
    """Completes an indexed output."""
    sharding = split.row_sharding(position)
    result = SpmdValue(partial.tensor, Allocation(sharding.owned), (sharding.owned,), sharding)
    return RowExchangeStep((partial,), (result,), split, split.row_layouts[position], cause=cause)
