"""Import a function as one opaque kernel, which is never split."""

from collections.abc import Sequence
from dataclasses import replace

from meshdsl.errors import Error
from meshdsl.frontends.mlir.opaque.bounds_checks import check_layouts, check_subscripts
from meshdsl.frontends.mlir.opaque.gathers import expand_gathers
from meshdsl.frontends.mlir.opaque.parameters import lift_parameters
from meshdsl.frontends.mlir.sharding_attributes import boundary_shardings, shardings
from meshdsl.frontends.mlir.signature import formal_results
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.graph.building.views import Irregular
from meshdsl.graph.ir import Annotation, Argument, Graph, NamedValue, ProgramInfo
from meshdsl.graph.kernels import Kernel, KernelOutput, Loop, OpaqueBody, Operand, Tensor, full_map
from meshdsl.graph.pipeline import GRAPH_STAGE
from meshdsl.graph.signature import Formal
from meshdsl.graph.statements import Buffer
from meshdsl.mlir.traversal import operations


def as_opaque_program(
    module: SourceModule, formals: Sequence[Formal], with_shardings: bool, cause: Irregular
) -> ProgramInfo:
    results = formal_results(module)
    if not all(result.static for result in results):
        raise Error(
            f"the shape of a result is not known, as {cause}. Give the result a static type.",
            cause.location,
        )
    if any(op.name == "shard.shard" for op in operations(module.module.operation)):
        raise Error(f"the shard ops can't be met, as {cause}. Remove them.", cause.location)
    if any(map(module.is_output, operations(module.module.operation))):
        raise Error(f"this program can't print or save, as {cause}. Remove its output.", cause.location)
    if any(map(module.is_routine, operations(module.module.operation))):
        raise Error(f"this program can't call a routine, as {cause}. Change that part.", cause.location)

    given = [Tensor(formal.buffer()) for formal in formals]
    memrefs = [tensor for tensor, formal in zip(given, formals, strict=True) if formal.kind == "memref"]
    check_layouts(module, str(cause))
    expand_gathers(module)
    check_subscripts(module)
    parameters, parameter_names = lift_parameters(module, str(cause))
    passed = [*given, *(each.tensor for each in parameters)]
    inputs = [Operand(tensor, (full_map(tensor.shape),)) for tensor in passed if tensor not in memrefs]
    made = [Tensor(result.buffer(), undefined=True) for result in results]
    # A kernel needs an output, even if it only checks its arguments.
    written = [*memrefs, *made] or [
        Tensor(Buffer.of_shape("checked", (), "i1", cause.location), undefined=True)
    ]
    outputs = list(map(_whole_output, written))
    name, operands = module.entry.attributes["sym_name"].value, [each.tensor for each in (*inputs, *outputs)]
    body = OpaqueBody(module.module.operation.get_asm(), name, tuple(map(operands.index, passed)))
    loop = Loop(name, range(1), "sequential", cause.location, str(cause))
    work = sum(each.buffer.size for each in operands)
    kernel = Kernel(name, cause.location, (loop,), tuple(inputs), tuple(outputs), work, body)

    finals = {output.tensor: output.result for output in outputs}
    arguments = tuple(
        Argument(tensor, finals.get(tensor), formal.data)
        for formal, tensor in zip(formals, given, strict=True)
    )
    versions = {
        tensor.buffer: [each for each in (tensor, finals.get(tensor)) if each and not each.undefined]
        for tensor in operands
    }
    returned = tuple(each.result for each in outputs if each.tensor in made)
    graph = GRAPH_STAGE.run(
        "form-opaque-kernel", lambda: Graph(name, arguments, tuple(parameters), [kernel], returned, versions)
    )
    names = [NamedValue(buffer.name, buffer.location, buffer) for buffer in versions]
    program = ProgramInfo(graph, tuple(dict.fromkeys([*names, *parameter_names])), ())
    return _with_boundary_shardings(program, module, cause) if with_shardings else program


def _whole_output(tensor: Tensor) -> KernelOutput:
    everything = full_map(tensor.shape)
    reads = () if tensor.undefined else (everything,)
    return KernelOutput(tensor, reads, Tensor(tensor.buffer), everything, owners={}, overwrites=True)


def _with_boundary_shardings(program: ProgramInfo, module: SourceModule, cause: Irregular) -> ProgramInfo:
    """An opaque kernel can meet the shardings of its arguments and results, and no others."""
    sides = {
        "arg_attrs": [each.tensor for each in program.graph.arguments],
        "res_attrs": program.graph.results,
    }
    for op in operations(module.module.operation):
        inner = [each for side in sides if side in op.attributes for each in op.attributes[side]]
        if op != module.entry and any(map(shardings, [op.attributes, *inner])):
            message = f"this sharding can't be met, as {cause}. Use program.without_shardings()."
            return replace(program, refusal=Error(message, module.location(op)))
    annotations = tuple(
        Annotation(tensor.buffer, each, tensor.buffer.location)
        for side, tensors in sides.items()
        for at, tensor in enumerate(tensors)
        for each in boundary_shardings(module.entry, side, at)
    )
    return replace(program, annotations=annotations)
