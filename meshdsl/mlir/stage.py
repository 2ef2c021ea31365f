"""The `lowering` stage of the pass manager, whose IR is an MLIR module, or a tool's text."""

import time
from collections.abc import Callable
from typing import TypeVar

from mlir import ir
from mlir.passmanager import PassManager

from meshdsl.support.passes import InvalidIR, Stage
from meshdsl.support.progress import note_progress

Result = TypeVar("Result")


def _verify(module: ir.Operation) -> None:
    try:
        module.verify()
    except ir.MLIRError as error:
        raise InvalidIR(str(error)) from None


_MODULE = Stage[ir.Operation]("lowering", str, _verify)

TEXT = Stage[str]("lowering", str, lambda _: None)
"""For the output of `mlir-opt` and `opt`, which have verified it."""


def run_upstream(module: ir.Operation, *passes: str) -> None:
    """Runs upstream's passes. Verifying after each would take a third of their time."""
    pipeline = PassManager.parse(f"builtin.module({','.join(passes)})")
    pipeline.enable_verifier(False)
    pipeline.run(module)


def run_pass(name: str, rewrite: Callable[[ir.Operation], Result], module: ir.Operation) -> Result:
    """Runs a pass that changes the module in place, and returns what the pass returns."""
    note_progress(name)
    start = time.perf_counter()
    result = rewrite(module)
    _MODULE.report(name, time.perf_counter() - start, module)
    return result
