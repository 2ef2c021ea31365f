"""From a source to its graph of kernels."""

from collections.abc import Sequence
from dataclasses import replace

from meshdsl.frontends.mlir.opaque.kernel import as_one_kernel, with_boundary_shardings
from meshdsl.frontends.mlir.reading.function import Function, Obstacle, read_function
from meshdsl.frontends.mlir.source import Module, Source, mlir_context
from meshdsl.graph.info import Description, as_argument
from meshdsl.graph.ir import Alias, Argument, Graph
from meshdsl.graph.kernels import Tensor
from meshdsl.graph.signature import Formal
from meshdsl.graph.simplification.simplifying import simplified
from meshdsl.graph.to_ssa import Assembler
from meshdsl.graph.transforms.dead_code import prune


def describe(
    source: Source, formals: Sequence[Formal], with_shardings: bool, kept: frozenset[str] = frozenset()
) -> Description:
    """`kept` names the tensors that must not be folded into the kernels that use them."""
    with mlir_context():
        module = Module(source)
        function = read_function(module, formals, kept, with_shardings)
        if isinstance(function, Obstacle):
            whole = as_one_kernel(module, formals, function)
            return with_boundary_shardings(whole, module, function) if with_shardings else whole
        name = module.entry.attributes["sym_name"].value
    function = simplified(function, kept) if source.simplified else function
    return Description(_assemble(name, function, formals, kept), function.names, function.annotations)


def _assemble(name: str, function: Function, formals: Sequence[Formal], kept: frozenset[str]) -> Graph:
    named = [each.buffer for each in function.names if each.name in kept and each.buffer]
    assembler = Assembler([*named, *(annotation.buffer for annotation in function.annotations)])
    given = [assembler.define(Tensor(buffer)) for buffer in function.arguments]
    constants = [
        Argument(assembler.define(Tensor(buffer)), data=data) for buffer, data in function.parameters.items()
    ]
    assembler.run(function.body)

    arguments = []
    for formal, tensor in zip(formals, given, strict=True):
        changed = formal.kind == "memref" and assembler.contents[tensor.buffer] is not tensor
        arguments.append(as_argument(formal, tensor, assembler.tensor(tensor.buffer) if changed else None))
    results: list[Tensor] = []
    for tensor in map(assembler.tensor, function.results):
        # Each result can have a sharding of its own, even if it is an argument or is returned twice.
        if tensor in given or tensor in results:
            assembler.steps.append(alias := Alias(tensor, Tensor(replace(tensor.buffer))))
            tensor = alias.result
        results.append(tensor)
    live = prune(assembler.steps, [*given, *results, *(each.final for each in arguments if each.final)])

    versions = {
        buffer: [each for each in tensors if each in live] for buffer, tensors in assembler.versions.items()
    }
    for buffer, held in assembler.contents.items():
        if not versions.get(buffer) and isinstance(held, Tensor) and held in live and not held.undefined:
            versions[buffer] = [held]
    parameters = tuple(parameter for parameter in constants if parameter.tensor in live)
    return Graph(name, tuple(arguments), parameters, assembler.steps, tuple(results), versions)
