"""Describe a function as one kernel that runs whole."""

from collections.abc import Sequence
from dataclasses import replace

from meshdsl.errors import Error
from meshdsl.frontends.mlir.opaque.bounds_checks import check_layouts, check_subscripts
from meshdsl.frontends.mlir.opaque.gathers import expand_gathers
from meshdsl.frontends.mlir.opaque.parameters import lift_parameters
from meshdsl.frontends.mlir.reading.function import OpaqueReason
from meshdsl.frontends.mlir.sharding_attributes import boundary_shardings, shardings
from meshdsl.frontends.mlir.signature import formal_results
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.graph.function import NamedValue
from meshdsl.graph.info import ProgramInfo, as_argument
from meshdsl.graph.ir import Annotation, Argument, Graph
from meshdsl.graph.kernels import Kernel, Loop, OpaqueBody, Operand, Output, Tensor, full_map
from meshdsl.graph.signature import Formal
from meshdsl.graph.statements import Buffer
from meshdsl.mlir.traversal import operations


def as_opaque_kernel(module: SourceModule, formals: Sequence[Formal], obstacle: OpaqueReason) -> ProgramInfo:
    """The function as a kernel that runs whole."""
    results = formal_results(module)
    if not all(result.static for result in results):
        raise Error(
            f"the shape of a result is not known, as {obstacle.reason}. Give the result a static type.",
            obstacle.location,
        )
    if any(op.name == "shard.shard" for op in operations(module.module.operation)):
        raise Error(f"the shard ops can't be met, as {obstacle.reason}. Remove them.", obstacle.location)

    given = [Tensor(formal.buffer()) for formal in formals]
    memrefs = [tensor for tensor, formal in zip(given, formals, strict=True) if formal.kind == "memref"]
    check_layouts(module, obstacle.reason)
    expand_gathers(module)
    check_subscripts(module)
    lifted = lift_parameters(module, obstacle.reason)
    parameters = tuple(Argument(Tensor(buffer), data=data) for buffer, data in lifted.parameters.items())
    passed = [*given, *(each.tensor for each in parameters)]
    inputs = [Operand(tensor, (full_map(tensor.shape),)) for tensor in passed if tensor not in memrefs]
    made = [Tensor(result.buffer(), undefined=True) for result in results]
    # A kernel needs an output, even if it only checks its arguments.
    written = [*memrefs, *made] or [
        Tensor(Buffer.of_shape("checked", (), "i1", obstacle.location), undefined=True)
    ]
    outputs = [
        Output(
            tensor,
            () if tensor.undefined else (full_map(tensor.shape),),
            Tensor(tensor.buffer),
            full_map(tensor.shape),
            {},
            True,
        )
        for tensor in written
    ]
    name, operands = module.entry.attributes["sym_name"].value, [each.tensor for each in (*inputs, *outputs)]
    body = OpaqueBody(module.module.operation.get_asm(), name, tuple(map(operands.index, passed)))
    loop = Loop(name, range(1), "sequential", obstacle.location, obstacle.reason)
    kernel = Kernel(
        name,
        obstacle.location,
        (loop,),
        tuple(inputs),
        tuple(outputs),
        sum(each.buffer.size for each in operands),
        body,
    )

    finals = {output.tensor: output.result for output in outputs}
    arguments = tuple(
        as_argument(formal, tensor, finals.get(tensor)) for formal, tensor in zip(formals, given, strict=True)
    )
    versions = {
        tensor.buffer: [each for each in (tensor, finals.get(tensor)) if each and not each.undefined]
        for tensor in operands
    }
    graph = Graph(
        name,
        arguments,
        parameters,
        [kernel],
        tuple(each.result for each in outputs if each.tensor in made),
        versions,
    )
    names = [NamedValue(buffer.name, buffer.location, buffer) for buffer in versions]
    return ProgramInfo(graph, tuple(dict.fromkeys([*names, *lifted.names])), ())


def with_boundary_shardings(whole: ProgramInfo, module: SourceModule, obstacle: OpaqueReason) -> ProgramInfo:
    """A function that runs whole can meet the shardings of its arguments and results, and no others."""
    sides = {"arg_attrs": [each.tensor for each in whole.graph.arguments], "res_attrs": whole.graph.results}
    for op in operations(module.module.operation):
        inner = [each for side in sides if side in op.attributes for each in op.attributes[side]]
        if op != module.entry and any(map(shardings, [op.attributes, *inner])):
            message = f"this sharding can't be met, as {obstacle.reason}. Use program.without_shardings()."
            return replace(whole, refusal=Error(message, module.location(op)))
    annotations = tuple(
        Annotation(tensor.buffer, each, tensor.buffer.location)
        for side, tensors in sides.items()
        for at, tensor in enumerate(tensors)
        for each in boundary_shardings(module.entry, side, at)
    )
    return replace(whole, annotations=annotations)
