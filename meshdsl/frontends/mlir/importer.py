"""From MLIR text to the kernel graph."""

from collections.abc import Sequence

from meshdsl.frontends.mlir.opaque.kernel import as_opaque_kernel, with_boundary_shardings
from meshdsl.frontends.mlir.reading.function import OpaqueReason, read_function
from meshdsl.frontends.mlir.source import Source, SourceModule
from meshdsl.graph.info import ProgramInfo
from meshdsl.graph.pipeline import to_graph
from meshdsl.graph.signature import Formal
from meshdsl.mlir.context import mlir_context


def import_program(
    source: Source, formals: Sequence[Formal], with_shardings: bool, kept: frozenset[str] = frozenset()
) -> ProgramInfo:
    """`kept` names the tensors that must not be folded into the kernels that use them."""
    with mlir_context():
        module = SourceModule(source)
        function = read_function(module, formals, kept, with_shardings)
        if isinstance(function, OpaqueReason):
            opaque = as_opaque_kernel(module, formals, function)
            return with_boundary_shardings(opaque, module, function) if with_shardings else opaque
    return to_graph(function)
