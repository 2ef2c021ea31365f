"""The pipeline from an SPMD program to native code.

The lowering script holds the optimisations. The passes here are required before and after any script.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mlir import ir

from meshdsl.errors import Error
from meshdsl.lowering.backend import to_object_file
from meshdsl.lowering.compiler import default_script
from meshdsl.lowering.interpreter import ScriptInterpreter
from meshdsl.lowering.kernels import dispatch
from meshdsl.lowering.native import PLAIN, NativeCode, NativeImport, Variant
from meshdsl.lowering.passes import Pass
from meshdsl.lowering.rtlib import linking, mpi, probes
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.approximations import approximate
from meshdsl.lowering.scalars.booleans import widen_booleans
from meshdsl.lowering.scalars.complex_functions import lower_complex_functions
from meshdsl.lowering.scalars.compression import expand_compression
from meshdsl.lowering.scalars.expansions import expand_math, scalarise_vector_math
from meshdsl.lowering.scalars.libm import call_libm
from meshdsl.lowering.scalars.powers import expand_powers
from meshdsl.lowering.tensors.donation import donate
from meshdsl.lowering.tensors.rank_arithmetic import fold_rank_arithmetic
from meshdsl.lowering.threads.parallel_loops import outline_parallel_loops
from meshdsl.lowering.threads.progress_thread import outline_async_exchanges
from meshdsl.mlir.attributes import WRITE_OUTPUT
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.stage import run_pass

_AFTER_THE_SCRIPT: dict[str, Pass] = {
    "lower-remaining-kernels": dispatch.lower_remaining_kernels,
    "lower-rank": mpi.lower_rank,
    "scalarise-vector-math": scalarise_vector_math,
    "expand-math": expand_math,
    "expand-compression": expand_compression,
    "lower-complex-functions": lower_complex_functions,
    "expand-powers": expand_powers,
    "approximate-math": approximate,
    "call-libm": call_libm,
    "strip-fastmath-flags": floats.strip_fastmath_flags,
}


class LoweredModule(NamedTuple):
    """A self-contained module of loops and calls, with the metadata of its `NativeCode`."""

    text: str
    messages: tuple[str, ...]
    groups: int
    records: int
    threaded: bool
    imports: tuple[NativeImport, ...]
    blocks: int


def compile_with_dumps(
    settings: Mapping[str, str], dump_file: str, spmd_ir: str, entry: str, variant: Variant, script: str
) -> NativeCode:
    """The child process's entry point. It takes over the caller's settings, and prints IR to a file."""
    os.environ.update(settings)
    with Path(dump_file).open("w", encoding="utf-8") as dumps, redirect_stderr(dumps):
        return to_native_code(spmd_ir, entry, variant, script)


def to_native_code(spmd_ir: str, entry: str, variant: Variant, script: str) -> NativeCode:
    """`bufferize`, `lower_to_loops` and LLVM, with no text between them."""
    with _parsed(spmd_ir) as module:
        run_pass("prepare", partial(_prepare, entry, variant), module)
        interpreter = ScriptInterpreter(script)
        interpreter.run_up_to_kernels(module)
        interpreter.run_on_kernels(module)
        metadata = _finish(module, variant)
        return NativeCode(to_object_file(module), *metadata)


def check_script(text: str) -> None:
    with _parsed(""):
        ScriptInterpreter(text)


def bufferize(spmd_ir: str, entry: str, variant: Variant = PLAIN, script: str | None = None) -> str:
    """Runs the script up to its passes on kernels. The result is linalg on memrefs, with explicit copies."""
    with _parsed(spmd_ir) as module:
        run_pass("prepare", partial(_prepare, entry, variant), module)
        ScriptInterpreter(script or default_script()).run_up_to_kernels(module)
        return str(module)


def lower_to_loops(buffers_ir: str, variant: Variant = PLAIN, script: str | None = None) -> LoweredModule:
    """Runs the rest of the script on the result of `bufferize`, and links in the runtime library."""
    with _parsed(buffers_ir) as module:
        ScriptInterpreter(script or default_script()).run_on_kernels(module)
        metadata = _finish(module, variant)
        return LoweredModule(_text(module), *metadata)


def _finish(
    module: ir.Operation, variant: Variant
) -> tuple[tuple[str, ...], int, int, bool, tuple[NativeImport, ...], int]:
    """Runs the passes after the script, and gives the metadata of the `NativeCode`."""
    for name, rewrite in _AFTER_THE_SCRIPT.items():
        run_pass(name, rewrite, module)
    messages = run_pass("lower-assertions", linking.lower_assertions, module)
    imports = linking.take_imports(module)
    groups = run_pass("number-communicators", mpi.number_communicators, module)
    blocks = run_pass("number-kept-blocks", partial(mpi.number_kept_blocks, groups), module)
    records = run_pass("insert-probes", probes.insert_probes, module) if variant.profiled else 0
    threaded = run_pass("outline-parallel-loops", outline_parallel_loops, module)
    overlaps = not variant.profiled and run_pass("outline-async-exchanges", outline_async_exchanges, module)
    run_pass("add-main", linking.add_main, module)
    run_pass("widen-booleans", widen_booleans, module)
    parts = {
        "support": True,
        "allocator": True,
        "probes": variant.profiled,
        "output": WRITE_OUTPUT in ir.SymbolTable(module),
        "kept_blocks": blocks,
        "threads": threaded,
        "progress_thread": overlaps,
    }
    files = [f"{name}.mlir" for name, needed in parts.items() if needed]
    run_pass("link", partial(linking.link, files=files), module)
    return messages, groups, records, threaded, imports, blocks


def _prepare(entry: str, variant: Variant, module: ir.Operation) -> None:
    linking.rename_functions(module, entry)
    fold_rank_arithmetic(linking.entry_function(module))
    donate(linking.entry_function(module), variant.donations)
    mpi.mark_synchronous_functions(module)
    mpi.lower_messages(module)
    dispatch.mark_memref_kernels(module)


@contextmanager
def _parsed(text: str) -> Iterator[ir.Operation]:
    with mlir_context():
        try:
            module = ir.Module.parse(text)
        except ir.MLIRError as error:
            raise Error(f"The SPMD program is not valid MLIR. {error}") from None
        yield module.operation


def _text(module: ir.Operation) -> str:
    """Prints the generic form, which needs no verification."""
    return str(module.get_asm(print_generic_op_form=True, assume_verified=True))
