"""Convert loops on memrefs to LLVM IR, optimise it with `opt`, and compile it with `llc`."""

from functools import cache

from mlir import ir
from mlir.dialects import llvm

from meshdsl.lowering.hardware import target_cpu
from meshdsl.lowering.native import EXPORTED
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.utils.deduplication import merge_equal_functions
from meshdsl.mlir.attributes import EXCHANGE, NEST
from meshdsl.mlir.calls import add_llvm_attribute
from meshdsl.mlir.stage import TEXT, run_pass, run_upstream
from meshdsl.mlir.tools import run_binary_tool, run_tool
from meshdsl.mlir.traversal import body, nested, ops_in
from meshdsl.support.child_errors import ToolError, first_diagnostics
from meshdsl.support.progress import note_progress

_TO_LLVM_DIALECT = (
    "symbol-dce",
    "canonicalize",
    "scf-forall-to-for",
    "func.func(lower-vector-mask,lower-vector-multi-reduction)",
    "convert-vector-to-scf{full-unroll}",
    "expand-strided-metadata",
    "lower-affine",
    "convert-complex-to-standard",
    "convert-math-to-funcs",
    "convert-scf-to-cf",
    "convert-vector-to-llvm",
    "convert-math-to-llvm",
    "finalize-memref-to-llvm{use-aligned-alloc use-generic-functions}",
    "convert-func-to-llvm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
)


def to_object_file(module: ir.Operation) -> bytes:
    plain, contraction = _translated(module)
    options = ["-O2", f"-fp-contract={contraction}", "-relocation-model=pic", "-filetype=obj"]
    optimised = TEXT.run("optimise-llvm", lambda: _optimised(plain))
    note_progress("generate-code")
    return run_binary_tool("llc", [*_target(), *options], optimised.encode())


def _translated(module: ir.Operation) -> tuple[str, str]:
    """LLVM IR, and the value for `-fp-contract`: "on" fuses only the ops that have the `contract` flag."""
    try:
        module.verify()
        run_pass("separate-functions", _separate_functions, module)
        run_pass("convert-to-llvm", lambda op: run_upstream(op, *_TO_LLVM_DIALECT), module)
        module.verify()
    except ir.MLIRError as error:
        raise ToolError(f"Lowering to LLVM failed:\n{first_diagnostics(str(error).encode())}") from None
    if left := {name for op in nested(module) if not (name := op.name).startswith("llvm.")}:
        raise ToolError(f"These ops have no lowering to LLVM: {', '.join(sorted(left))}.")
    anywhere = floats.allowed(module, floats.CONTRACT_ANYWHERE)
    return llvm.translate_module_to_llvmir(module), "fast" if anywhere else "on"


def _separate_functions(module: ir.Operation) -> None:
    """Keeps one copy of equal functions, and stops LLVM from inlining a copy of an exchange at each call."""
    functions = [op for op in ops_in(body(module)) if op.name == "func.func" and op.regions[0].blocks]
    for function in functions:
        # The conversion to LLVM drops this attribute. A nest's loops have functions of their own.
        if "no_inline" in function.attributes and NEST not in function.attributes:
            add_llvm_attribute(function, "noinline")
        if EXCHANGE in function.attributes:
            del function.attributes[EXCHANGE]
    addressed = {op.attributes["value"].value for op in nested(module, "func.constant")}
    called = [
        op for op in functions if "passthrough" in op.attributes and op.opview.name.value not in addressed
    ]
    merge_equal_functions(module, called)


def _optimised(plain: str) -> str:
    options = [
        "-passes=internalize,globaldce,default<O3>,function(loop-data-prefetch)",
        f"-internalize-public-api-list={','.join(EXPORTED)}",
        # LLVM would use half of each vector register on Intel's processors with AVX-512.
        "-force-attribute=prefer-vector-width=512",
        # A processor's own prefetcher falls behind a stencil. The distance counts instructions.
        *("-prefetch-distance=800", "-cache-line-size=64", "-loop-prefetch-writes"),
    ]
    return run_tool("opt", [*_target(), *options, "-S"], plain)


@cache
def _target() -> tuple[str, ...]:
    triple = run_tool("llvm-config", ["--host-target"], "").strip()
    # LLVM would vectorise across short rows by gathering, which is up to 20 times slower than along them.
    tuning = ["-mattr=+prefer-no-gather,+prefer-no-scatter"] if triple.startswith("x86") else []
    return f"-mtriple={triple}", f"-mcpu={target_cpu()}", *tuning
