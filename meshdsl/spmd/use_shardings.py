"""The shardings in which a tensor's users read it."""

from collections import Counter
from collections.abc import Iterator

from meshdsl.graph import ir as source
from meshdsl.graph.ir import Alias, Control, Graph, Read
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.decisions import Decisions
from meshdsl.spmd.loop_dim_map import loop_dim_maps


def sole_use_shardings(graph: Graph, decisions: Decisions) -> dict[Tensor, Sharding]:
    """The tensors that all users read in one sharding. A reduce-scatter can then replace an all-reduce."""
    uses = list(dict.fromkeys(_use_shardings(graph, decisions)))
    counts = Counter(tensor for tensor, _ in uses)
    return {
        tensor: sharding for tensor, sharding in uses if sharding and counts[tensor] == 1
    } | decisions.required


def _use_shardings(graph: Graph, decisions: Decisions) -> Iterator[tuple[Tensor, Sharding | None]]:
    yield from ((each.final, decisions.homes[each.tensor]) for each in graph.arguments if each.final)
    yield from ((tensor, None) for tensor in graph.results)
    for step, _ in source.walk(graph.nodes):
        match step:
            case Kernel():
                split = decisions.splits[step]
                for operand in step.operands:
                    shape = operand.tensor.shape
                    cuts = {
                        dim_map.dim: dim_map.to_tensor(cut).clipped(shape[dim_map.dim])
                        for dim_map in loop_dim_maps(step, operand)
                        if (cut := split.cuts[dim_map.loop])
                    }
                    sharding = Sharding(
                        split.grid, shape, tuple(map(cuts.get, range(len(shape)))), split.ranks
                    )
                    distinct = len(set(sharding.axes)) == len(sharding.axes)
                    yield (
                        operand.tensor,
                        sharding if distinct and sharding.owned == split.needs[operand].window else None,
                    )
            case Alias():
                yield step.source, decisions.required.get(step.result)
            case Read():
                yield step.tensor, None
            case Control():
                yield from (
                    (each, decisions.homes[join.targets[0]]) for join in step.joins for each in join.sources
                )
