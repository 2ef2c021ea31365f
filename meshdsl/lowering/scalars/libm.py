"""Lower transcendental `math` ops to the C library, with glibc's vector versions where there are any.

Upstream lowers some of them by formulas that lose digits, such as `exp(x) - 1` for `expm1`.
"""

import ctypes
from contextlib import suppress
from functools import cache

from mlir import ir
from mlir.dialects import llvm

from meshdsl.lowering.hardware import processor
from meshdsl.lowering.native import VECTOR_MATH
from meshdsl.lowering.scalars import floats
from meshdsl.mlir.build import convert_float
from meshdsl.mlir.rewrite import expand_ops
from meshdsl.mlir.traversal import body

_NAMES = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh"
)
_FUNCTIONS = {f"math.{name}": name for name in [*_NAMES.split(), "erf", "erfc", "cbrt"]} | {
    "math.powf": "pow"
}
_KEPT_SCALAR = ("log10", "cbrt", "cbrtf")
"""Their vector versions miss exact results, such as that of `log10(1e7)`, which `ceil` would show."""

_VECTOR_UNITS = {"+avx512f": ("e", 512), "+avx2": ("d", 256), "+sse4.2": ("b", 128)}
"""By processor flag: the letter in the names of glibc's vector functions, and the bits in a vector."""


def call_libm(module: ir.Operation) -> None:
    wrappers: dict[str, str] = {}
    kept: list[str] = []
    approximate = floats.allowed(module, floats.APPROXIMATE)

    def build(op: ir.Operation) -> list[ir.Value] | None:
        if not isinstance(op.result.type, ir.FloatType):
            return None
        wide = ir.F64Type.get() if op.result.type.width > 32 else ir.F32Type.get()
        name = _FUNCTIONS[op.name] + ("f" if wide.width == 32 else "")
        if name not in wrappers:
            with ir.InsertionPoint(body(module)):
                is_vector = approximate and name not in _KEPT_SCALAR
                variants = _declare_variants(name, wide, len(op.operands)) if is_vector else {}
                wrappers[name] = _define_wrapper(name, wide, len(op.operands), variants)
            kept.extend([wrappers[name], *variants] if variants else [])
        result = call_pure(wrappers[name], wide, [convert_float(each, wide) for each in op.operands])
        return [convert_float(result, op.result.type)]

    expand_ops(module, _FUNCTIONS, build)
    if kept:
        with ir.InsertionPoint(body(module)):
            _keep(kept)


def declare_pure(name: str, type: ir.Type, arity: int, result: ir.Type | None = None) -> llvm.LLVMFuncOp:
    signature = ir.Type.parse(f"!llvm.func<{result or type} ({', '.join([str(type)] * arity)})>")
    pure = ir.ArrayAttr.get([ir.StringAttr.get("nounwind"), ir.StringAttr.get("willreturn")])
    function = llvm.LLVMFuncOp(name, ir.TypeAttr.get(signature), passthrough=pure)
    places = ("other", "argMem", "inaccessibleMem", "errnoMem", "targetMem0", "targetMem1")
    effects = ", ".join(f"{place} = none" for place in places)
    function.attributes["memory_effects"] = ir.Attribute.parse(f"#llvm.memory_effects<{effects}>")
    return function


def _declare_variants(name: str, type: ir.Type, arity: int) -> dict[str, int]:
    """The vector versions that this machine can run, and their lanes."""
    variants = {}
    for letter, bits in _vector_units():
        lanes = bits // type.width
        symbol = f"_ZGV{letter}N{lanes}{'v' * arity}_{name}"
        if hasattr(ctypes.CDLL(VECTOR_MATH), symbol):
            declare_pure(symbol, ir.VectorType.get([lanes], type), arity)
            variants[symbol] = lanes
    return variants


def _define_wrapper(name: str, type: ir.Type, arity: int, variants: dict[str, int]) -> str:
    """LLVM would make a direct call an intrinsic, which forgets the vector versions."""
    declare_pure(name, type, arity)
    if not variants:
        return name
    wrapper = f"meshdsl_{name}"
    function = declare_pure(wrapper, type, arity)
    listed = ",".join(
        f"_ZGV_LLVM_N{lanes}{'v' * arity}_{wrapper}({each})" for each, lanes in variants.items()
    )
    pair = ir.ArrayAttr.get([ir.StringAttr.get("vector-function-abi-variant"), ir.StringAttr.get(listed)])
    function.attributes["passthrough"] += [pair, ir.StringAttr.get("noinline")]
    block = function.regions[0].blocks.append(*[type] * arity)
    with ir.InsertionPoint(block):
        llvm.ReturnOp(arg=call_pure(name, type, list(block.arguments)))
    return wrapper


def call_pure(name: str, result: ir.Type, arguments: list[ir.Value]) -> ir.Value:
    return llvm.CallOp(result, arguments, [], [], callee=name).result


def _keep(symbols: list[str]) -> None:
    """Lists these functions in `llvm.compiler.used`.

    LLVM would drop the vector versions, which nothing calls until the vectoriser has run. It would also fold
    a constant argument into a wrapper, whose vector versions would then no longer fit it.
    """
    table = ir.Type.parse(f"!llvm.array<{len(symbols)} x ptr>")
    linkage = ir.Attribute.parse("#llvm.linkage<appending>")
    used = llvm.GlobalOp(table, "llvm.compiler.used", linkage, section="llvm.metadata")
    with ir.InsertionPoint(used.regions[0].blocks.append()):
        value = llvm.mlir_undef(table)
        for position, symbol in enumerate(symbols):
            value = llvm.insertvalue(value, llvm.mlir_addressof(llvm.PointerType.get(), symbol), [position])
        llvm.ReturnOp(arg=value)


@cache
def _vector_units() -> list[tuple[str, int]]:
    with suppress(OSError):
        ctypes.CDLL(VECTOR_MATH)
        return [unit for flag, unit in _VECTOR_UNITS.items() if flag in processor().split()]
    return []
