"""Drop the steps and the loop-carried values that nothing needs."""

from collections.abc import Iterable

from meshdsl.graph.ir import Alias, Control, Graph, Node, Read, walk
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.graph.statements import Check
from meshdsl.scalar.expressions import Scalar

Live = set[Tensor | Scalar | Node]


def prune(steps: list[Node], roots: Iterable[Tensor]) -> set[Tensor]:
    """Prunes the steps in place, and gives the tensors that are left."""
    live = _needed(steps, roots)
    _sweep(steps, live)
    for step, _ in walk(steps):
        if isinstance(step, Kernel):
            live.update(output.result for output in step.outputs)
            for output in step.outputs:
                output.tensor.undefined |= output.tensor not in live
    return {each for each in live if isinstance(each, Tensor)}


def overwritten_arguments(graph: Graph) -> set[Tensor]:
    """Those that are updated, and on whose first contents nothing depends."""
    live = _needed(graph.steps, [*graph.results, *(each.final for each in graph.arguments if each.final)])
    return {each.tensor for each in graph.arguments if each.final and each.tensor not in live}


def _needed(steps: list[Node], roots: Iterable[Tensor]) -> Live:
    live: Live = set(roots)
    size = -1
    while size < len(live):
        size = len(live)
        _mark(steps, live)
    return live


def _mark(steps: list[Node], live: Live) -> None:
    for step in reversed(steps):
        match step:
            case Kernel() if any(output.result in live for output in step.outputs):
                live.update([step], step.symbols, (operand.tensor for operand in step.inputs))
                live.update(output.tensor for output in step.outputs if output.keeps_contents)
            case Read() if step.symbol in live:
                live.update([step, step.tensor])
            case Alias() if step.result in live:
                live.update([step, step.source])
            case Check():
                live.update([step], step.condition.leaves)
            case Control():
                for join in step.joins:
                    if not live.isdisjoint(join.targets):
                        live.update([step], join.sources, join.targets)
                for block in reversed(step.blocks):
                    _mark(block.steps, live)
                if step in live or any(not live.isdisjoint(block.steps) for block in step.blocks):
                    live.update([step], *(scalar.leaves for scalar in step.scalars))


def _sweep(steps: list[Node], live: Live) -> None:
    steps[:] = [step for step in steps if step in live]
    for step in steps:
        if isinstance(step, Control):
            for sources, targets in step.ports:
                kept = [tensor in live for tensor in targets[0]]
                for tensors in (*sources, *targets):
                    tensors[:] = [tensor for tensor, keep in zip(tensors, kept, strict=True) if keep]
            for block in step.blocks:
                _sweep(block.steps, live)
