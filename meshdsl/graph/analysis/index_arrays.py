"""Find the index arrays: the tensors from which subscripts and loop bounds are computed."""

from collections.abc import Collection, Mapping, Sequence

from meshdsl.graph.ir import Alias, Control, Graph, Join, kernels, walk
from meshdsl.graph.kernels import Kernel, LinalgBody, NestBody, Operand, Tensor
from meshdsl.graph.statements import Load, accesses, for_loops, transitive_leaves

Definition = Kernel | Join


def definitions(graph: Graph) -> dict[Tensor, Definition]:
    """Arguments and parameters have none."""
    found: dict[Tensor, Definition] = {}
    for node, _ in walk(graph.nodes):
        match node:
            case Kernel():
                found |= {each.result: node for each in node.outputs}
            case Alias():
                found[node.result] = Join((node.source,), (node.result,))
            case Control():
                found |= {target: join for join in node.joins for target in join.targets}
    return found


def sources(tensors: Collection[Tensor], defined: Mapping[Tensor, Definition]) -> set[Tensor]:
    """These tensors, and all that they are computed from."""
    found, pending = set[Tensor](), list(tensors)
    while pending:
        if (tensor := pending.pop()) not in found and not tensor.undefined:
            found.add(tensor)
            if isinstance(definition := defined.get(tensor), Join):
                pending += definition.sources
            elif definition:
                pending += [each.tensor for each in definition.operands]
    return found


def index_arrays(graph: Graph) -> set[Tensor]:
    used = []
    for kernel in kernels(graph):
        if isinstance(body := kernel.body, NestBody):
            indices = [index for access in accesses(body.statements) for index in access.indices]
            indices += [bound for loop in for_loops(body.statements) for bound in (loop.lower, loop.upper)]
            loaded = {leaf.buffer for leaf in transitive_leaves(indices) if isinstance(leaf, Load)}
            used += [
                x.tensor for x, buffer in zip(kernel.operands, body.buffers, strict=True) if buffer in loaded
            ]
    return sources(used, definitions(graph)) if used else set()


def fixed_at_placement(graph: Graph) -> dict[Tensor, frozenset[int]]:
    """The parameters, the arguments that are only read, and what kernels compute from those alone.

    Each comes with the positions of the arguments that it depends on.
    """
    found = {each.tensor: frozenset([at]) for at, each in enumerate(graph.arguments) if not each.final}
    found |= {each.tensor: frozenset() for each in graph.parameters}
    for node, _ in walk(graph.nodes):
        if isinstance(node, Alias) and node.source in found:
            found[node.result] = found[node.source]
        elif isinstance(node, Kernel) and (origins := fixed_origins(node, node.operands, found)) is not None:
            found |= {each.result: origins for each in node.outputs}
    return found


def fixed_origins(
    kernel: Kernel, operands: Sequence[Operand], fixed: Mapping[Tensor, frozenset[int]]
) -> frozenset[int] | None:
    """The arguments that a kernel depends on through these operands. None if anything else can change it."""
    tensors = [each.tensor for each in operands if not each.tensor.undefined]
    if (
        not isinstance(kernel.body, LinalgBody | NestBody)
        or kernel.symbols
        or not all(x in fixed for x in tensors)
    ):
        return None
    return frozenset[int]().union(*(fixed[each] for each in tensors))
