"""Group the tensors that belong on the same stages: a weight, its gradient and its optimiser's state."""

from networkx.utils import UnionFind

from meshdsl.graph.ir import Alias, Graph
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.spmd.stages.batch import BatchFlow
from meshdsl.spmd.stages.nodes import layer_index


class Families:
    """The largest operands of a kernel that doesn't flow are of one family, unless they are scalars."""

    def __init__(self, graph: Graph, flow: BatchFlow) -> None:
        self._sets: UnionFind[Tensor] = UnionFind()
        for argument in graph.arguments:
            self._join([argument.tensor, argument.final or argument.tensor])
        for node in graph.nodes:
            if isinstance(node, Alias):
                self._join([node.source, node.result])
            elif isinstance(node, Kernel) and node not in flow.loops:
                self._join(largest_tensors(node))
            elif isinstance(node, Kernel) and flow.sums(node):
                self._join([node.outputs[0].tensor, node.outputs[0].result])

    def _join(self, tensors: list[Tensor]) -> None:
        if tensors[0].buffer.size > 1:
            self._sets.union(*(each for each in tensors if not each.undefined))

    def __getitem__(self, tensor: Tensor) -> Tensor:
        """One member stands for its family."""
        return self._sets[tensor]


def largest_tensors(kernel: Kernel) -> list[Tensor]:
    """Without a stack of which it reads only one layer."""
    tensors = [tensor for each in kernel.outputs for tensor in (each.result, each.tensor)]
    tensors += [each.tensor for each in kernel.inputs if layer_index(kernel, each) is None]
    size = max(each.buffer.size for each in tensors if not each.undefined)
    return [each for each in tensors if each.buffer.size == size and not each.undefined]
