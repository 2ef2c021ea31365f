"""From MLIR text to the kernel graph."""

from collections.abc import Sequence

from meshdsl.frontends.mlir.opaque.kernel import as_opaque_program
from meshdsl.frontends.mlir.reading.function import read_function
from meshdsl.frontends.mlir.source import Source, SourceModule
from meshdsl.graph.building.views import Irregular
from meshdsl.graph.ir import ProgramInfo
from meshdsl.graph.pipeline import FUNCTION_STAGE, to_graph
from meshdsl.graph.signature import Formal
from meshdsl.mlir.context import mlir_context


def import_program(
    source: Source, formals: Sequence[Formal], with_shardings: bool, kept: frozenset[str] = frozenset()
) -> ProgramInfo:
    """`kept` names the tensors that must not be folded into the kernels that use them."""
    with mlir_context():
        module = SourceModule(source)
        try:
            function = FUNCTION_STAGE.run(
                "import-mlir", lambda: read_function(module, formals, kept, with_shardings)
            )
        except Irregular as irregular:
            return as_opaque_program(module, formals, with_shardings, irregular)
    return to_graph(function)
