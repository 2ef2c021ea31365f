"""Drop the nodes and the loop-carried values that nothing needs."""

from collections.abc import Iterable

from meshdsl.graph.ir import Alias, Control, Graph, Node, Read, walk
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.graph.statements import Check
from meshdsl.scalar.expressions import Scalar

Live = set[Tensor | Scalar | Node]


def prune(nodes: list[Node], roots: Iterable[Tensor]) -> set[Tensor]:
    """Prunes the nodes in place, and gives the tensors that are left."""
    live = _needed(nodes, roots)
    _sweep(nodes, live)
    for node, _ in walk(nodes):
        if isinstance(node, Kernel):
            live.update(output.result for output in node.outputs)
            for output in node.outputs:
                output.tensor.undefined |= output.tensor not in live
    return {each for each in live if isinstance(each, Tensor)}


def overwritten_arguments(graph: Graph) -> set[Tensor]:
    """Those that are updated, and on whose first contents nothing depends."""
    live = _needed(graph.nodes, [*graph.results, *(each.final for each in graph.arguments if each.final)])
    return {each.tensor for each in graph.arguments if each.final and each.tensor not in live}


def _needed(nodes: list[Node], roots: Iterable[Tensor]) -> Live:
    live: Live = set(roots)
    size = -1
    while size < len(live):
        size = len(live)
        _mark(nodes, live)
    return live


def _mark(nodes: list[Node], live: Live) -> None:
    for node in reversed(nodes):
        match node:
            case Kernel() if any(output.result in live for output in node.outputs):
                live.update([node], node.symbols, (operand.tensor for operand in node.inputs))
                live.update(output.tensor for output in node.outputs if output.keeps_contents)
            case Read() if node.symbol in live:
                live.update([node, node.tensor])
            case Alias() if node.result in live:
                live.update([node, node.source])
            case Check():
                live.update([node], node.condition.leaves)
            case Control():
                for join in node.joins:
                    if not live.isdisjoint(join.targets):
                        live.update([node], join.sources, join.targets)
                for block in reversed(node.blocks):
                    _mark(block.nodes, live)
                if node in live or any(not live.isdisjoint(block.nodes) for block in node.blocks):
                    live.update([node], *(scalar.leaves for scalar in node.scalars))


def _sweep(nodes: list[Node], live: Live) -> None:
    nodes[:] = [node for node in nodes if node in live]
    for node in nodes:
        if isinstance(node, Control):
            for sources, targets in node.ports:
                kept = [tensor in live for tensor in targets[0]]
                for tensors in (*sources, *targets):
                    tensors[:] = [tensor for tensor, keep in zip(tensors, kept, strict=True) if keep]
            for block in node.blocks:
                _sweep(block.nodes, live)
