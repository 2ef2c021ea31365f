"""What the builder of a routine's function is given, and the registry of those builders."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch

from mlir import ir
from mlir.dialects import cf

from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.errors import Location
from meshdsl.graph.routines.routine import Routine, RoutineCall
from meshdsl.mlir.calls import call_external


@dataclass
class RoutineFrame:
    """The function that is being built. It is called only if every loop that can be split has iterations."""

    call: RoutineCall
    inputs: list[ir.Value]
    """Memrefs with any strides, but 1 in the last dimension. Those along whole loops have static sizes."""
    outputs: list[ir.Value]
    """Likewise. They overlap nothing."""
    starts: dict[str, ir.Value]
    """For each loop that can be split, the index in the whole tensors at which the windows begin."""
    functions: ModuleBuilder
    location: Location
    is_located: bool = False
    """Its code names the line of the call, so calls on other lines can't share it."""

    def check(self, condition: ir.Value, message: str) -> None:
        """Stops the run with this message, unless the condition holds."""
        self.is_located = True
        cf.assert_(condition, f"{self.location}: {message}")

    def call_external(
        self, name: str, arguments: Sequence[ir.Value], results: Sequence[ir.Type] = ()
    ) -> list[ir.Value]:
        """Calls a function of a C library."""
        return call_external(self.functions.module.operation, name, arguments, results)


@singledispatch
def build_routine(routine: Routine, frame: RoutineFrame) -> None:
    """Builds the function's body at the insertion point. Each kind of routine registers its builder here."""
    raise NotImplementedError(f"{type(routine).__name__} has no builder")


@singledispatch
def build_merge(routine: Routine, layers: ir.Value, own: ir.Value, *outputs: ir.Value) -> None:
    """Replaces a routine's first output by the merge of `layers`, and may update its other outputs.

    The layers are the first outputs of some ranks, of which this rank's has the index `own`. That of a rank
    without iterations is zeros. A result may be merged again.
    """
    raise NotImplementedError(f"{type(routine).__name__} has no merge")
