"""SUMMA: cut a product's reduction into panels, so that a rank holds one panel of each operand at a time."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from meshdsl.graph.ir import Graph, Node, rewrite
from meshdsl.graph.kernels import Kernel, LinalgBody, Tensor
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.decisions import Decisions
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.loop_dim_map import loop_dim_maps

_MOST_PANELS = 8
_LEAST_BYTES = 2**20
"""A rank that fetches less than this fetches it all at once, except in low-memory mode."""


def split_into_panels(
    graph: Graph,
    decisions: Decisions,
    shardings: Mapping[Tensor, Sharding],
    forced: Mapping[Kernel, bool | None],
) -> tuple[Graph, Decisions] | None:
    """The graph with a kernel for each panel, if any product would gain by it or is forced to."""
    splits, panels = dict(decisions.splits), set[Kernel]()

    def rewritten(node: Node) -> list[Node]:
        if not isinstance(node, Kernel) or (wanted := forced.get(splits[node].original)) is False:
            return [node]
        if not (found := _bounds(splits[node], decisions, shardings, wanted or decisions.low_memory)):
            return [node]
        split, parts = splits.pop(node), _kernels(node, *found)
        splits.update((part, split.for_copy(part)) for part in parts)
        panels.update(parts)
        return [*parts]

    nodes = rewrite(graph.nodes, rewritten)
    return (replace(graph, nodes=nodes), replace(decisions, splits=splits, panels=panels)) if panels else None


def is_candidate(kernel: Kernel, decisions: Decisions, shardings: Mapping[Tensor, Sharding]) -> bool:
    return bool(_bounds(decisions.splits[kernel], decisions, shardings, decisions.low_memory))


def _bounds(
    split: KernelSplit, decisions: Decisions, shardings: Mapping[Tensor, Sharding], always: bool
) -> tuple[int, list[int]] | None:
    """The loop to cut, and where: at the edges of the operands' own pieces."""
    kernel, output = split.kernel, split.kernel.outputs[0]
    if not isinstance(kernel.body, LinalgBody) or len(kernel.outputs) > 1 or not output.combiner:
        return None
    if split.reduced_axes(output) or split.computed or any(use[0] is kernel for use in decisions.uses):
        return None
    sums = [at for at, loop in enumerate(kernel.loops) if loop.kind == "reduction" and len(loop.span) > 1]
    # Only the outermost sum, so that the order of summation stays.
    cuts = {
        operand: dim_map.to_loop(cut)
        for operand in kernel.inputs
        for dim_map in loop_dim_maps(kernel, operand)
        if [dim_map.loop] == sums[:1]
        and operand.tensor in shardings
        and (cut := shardings[operand.tensor].cuts[dim_map.dim])
        and not cut.block
    }
    fetched = sum(split.needs[operand].window.volumes.max() * operand.tensor.itemsize for operand in cuts)
    if not cuts or not (always or (len(cuts) > 1 and fetched >= _LEAST_BYTES)):
        return None
    span = kernel.loops[sums[0]].span
    points = sorted(
        {point for point in max(cuts.values(), key=lambda cut: len(cut.points)).points if point in span[1:]}
    )
    stride = -(-(len(points) + 1) // _MOST_PANELS)
    return (sums[0], [span.start, *points[stride - 1 :: stride], span.stop]) if points else None


def _kernels(kernel: Kernel, loop: int, bounds: list[int]) -> list[Kernel]:
    """Each adds its panel to what the one before left."""
    (output,), whole, parts = kernel.outputs, kernel.loops[loop], []
    so_far = output.tensor
    for start, stop in pairwise(bounds):
        result = output.result if stop == bounds[-1] else Tensor(output.result.buffer)
        loops = (*kernel.loops[:loop], replace(whole, span=range(start, stop)), *kernel.loops[loop + 1 :])
        outputs = (replace(output, tensor=so_far, result=result),)
        operations = kernel.operations * (stop - start) / len(whole.span)
        parts.append(replace(kernel, loops=loops, outputs=outputs, operations=operations))
        so_far = result
    return parts
