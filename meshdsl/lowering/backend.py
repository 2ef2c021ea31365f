"""Convert loops on memrefs to LLVM IR, optimise it with `opt`, and compile it with `llc`."""

from functools import cache

from mlir import ir
from mlir.dialects import llvm
from mlir.passmanager import PassManager

from meshdsl.lowering.hardware import target_cpu
from meshdsl.lowering.native import EXPORTED
from meshdsl.lowering.scalars import floats
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.stage import TEXT, run_pass
from meshdsl.mlir.tools import run_binary_tool, run_tool
from meshdsl.mlir.traversal import is_one_of, nested
from meshdsl.support.child_errors import ToolError, first_diagnostics

_TO_LLVM_DIALECT = (
    "duplicate-function-elimination",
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


def to_object_file(loops_ir: str) -> bytes:
    plain, contraction = _translated(loops_ir)
    options = ["-O2", f"-fp-contract={contraction}", "-relocation-model=pic", "-filetype=obj"]
    optimised = TEXT.run("optimise-llvm", lambda: _optimised(plain))
    return run_binary_tool("llc", [*_target(), *options], optimised.encode())


def _translated(loops_ir: str) -> tuple[str, str]:
    """LLVM IR, and the value for `-fp-contract`: "on" fuses only the ops that have the `contract` flag."""
    with mlir_context():
        pipeline = PassManager.parse(f"builtin.module({','.join(_TO_LLVM_DIALECT)})")
        try:
            module = ir.Module.parse(loops_ir).operation
            run_pass("convert-to-llvm", pipeline.run, module)
        except ir.MLIRError as error:
            raise ToolError(f"Lowering to LLVM failed:\n{first_diagnostics(str(error).encode())}") from None
        if left := {op.name for op in nested(module) if not is_one_of(op, "llvm")}:
            raise ToolError(f"These ops have no lowering to LLVM: {', '.join(sorted(left))}.")
        anywhere = floats.allowed(module, floats.CONTRACT_ANYWHERE)
        return llvm.translate_module_to_llvmir(module), "fast" if anywhere else "on"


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
