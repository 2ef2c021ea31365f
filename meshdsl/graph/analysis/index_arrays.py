"""Find the index arrays: the tensors from which subscripts and loop bounds are computed."""

from collections.abc import Collection

from meshdsl.graph.ir import Alias, Graph, kernels, walk
from meshdsl.graph.kernels import Kernel, LinalgBody, NestBody, Tensor
from meshdsl.graph.statements import Load, accesses, for_loops, transitive_leaves


def definitions(graph: Graph) -> dict[Tensor, Kernel | Alias]:
    """Arguments, parameters and the values of control flow have none."""
    aliases = {node.result: node for node, _ in walk(graph.nodes) if isinstance(node, Alias)}
    return {**aliases, **{each.result: kernel for kernel in kernels(graph) for each in kernel.outputs}}


def sources(tensors: Collection[Tensor], defined: dict[Tensor, Kernel | Alias]) -> set[Tensor]:
    """These tensors, and all that they are computed from."""
    found, pending = set[Tensor](), list(tensors)
    while pending:
        if (tensor := pending.pop()) not in found and not tensor.undefined:
            found.add(tensor)
            if isinstance(node := defined.get(tensor), Alias):
                pending.append(node.source)
            elif node:
                pending += [each.tensor for each in node.operands]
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


def constants(graph: Graph) -> set[Tensor]:
    """The parameters, and what kernels compute from them alone."""
    found = {each.tensor for each in graph.parameters}
    for node, _ in walk(graph.nodes):
        if isinstance(node, Alias) and node.source in found:
            found.add(node.result)
        elif isinstance(node, Kernel) and isinstance(node.body, LinalgBody | NestBody) and not node.symbols:
            is_constant = all(each.tensor in found or each.tensor.undefined for each in node.operands)
            found.update(each.result for each in node.outputs if is_constant)
    return found
