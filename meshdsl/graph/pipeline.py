"""From a function of statements on buffers to its graph of kernels."""

from dataclasses import replace

from meshdsl.graph.function import Function
from meshdsl.graph.info import ProgramInfo, as_argument
from meshdsl.graph.ir import Alias, Argument, Graph
from meshdsl.graph.kernels import Tensor
from meshdsl.graph.simplification.simplifying import simplified
from meshdsl.graph.to_ssa import Assembler
from meshdsl.graph.transforms.bounds_checks import resolve_view_checks
from meshdsl.graph.transforms.dead_code import prune


def to_graph(function: Function) -> ProgramInfo:
    function = simplified(replace(function, body=resolve_view_checks(function.body)))
    return ProgramInfo(_assemble(function), function.names, function.annotations)


def _assemble(function: Function) -> Graph:
    named = [each.buffer for each in function.names if each.name in function.kept and each.buffer]
    assembler = Assembler([*named, *(annotation.buffer for annotation in function.annotations)])
    given = [assembler.define(Tensor(buffer)) for buffer in function.arguments]
    constants = [
        Argument(assembler.define(Tensor(buffer)), data=data) for buffer, data in function.parameters.items()
    ]
    assembler.run(function.body)

    arguments = []
    for formal, tensor in zip(function.formals, given, strict=True):
        changed = formal.kind == "memref" and assembler.contents[tensor.buffer] is not tensor
        arguments.append(as_argument(formal, tensor, assembler.tensor(tensor.buffer) if changed else None))
    results: list[Tensor] = []
    for tensor in map(assembler.tensor, function.results):
        # Each result can have a sharding of its own, even if it is an argument or is returned twice.
        if tensor in given or tensor in results:
            assembler.nodes.append(alias := Alias(tensor, Tensor(replace(tensor.buffer))))
            tensor = alias.result
        results.append(tensor)
    live = prune(assembler.nodes, [*given, *results, *(each.final for each in arguments if each.final)])

    versions = {
        buffer: [each for each in tensors if each in live] for buffer, tensors in assembler.versions.items()
    }
    for buffer, held in assembler.contents.items():
        if not versions.get(buffer) and isinstance(held, Tensor) and held in live and not held.undefined:
            versions[buffer] = [held]
    parameters = tuple(parameter for parameter in constants if parameter.tensor in live)
    return Graph(function.name, tuple(arguments), parameters, assembler.nodes, tuple(results), versions)
