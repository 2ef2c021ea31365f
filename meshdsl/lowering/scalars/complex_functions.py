"""Lower the functions of complex numbers, in double precision and mostly to the C library.

Upstream's formulas lose the smaller part of a result, overflow early and mistake special values.
"""

import math
from collections.abc import Callable
from functools import partial

from mlir import ir
from mlir.dialects import arith, llvm
from mlir.dialects import complex as complex_ops
from mlir.dialects import math as math_ops

from meshdsl.lowering.scalars.libm import call_pure, declare_pure
from meshdsl.mlir.build import convert_float
from meshdsl.mlir.rewrite import expand_ops
from meshdsl.mlir.traversal import body, module_of


def lower_complex_functions(module: ir.Operation) -> None:
    expand_ops(module, _FUNCTIONS, _lowered)


def _lowered(op: ir.Operation) -> list[ir.Value] | None:
    part = op.operands[0].type.element_type
    if part.width > 64:
        return None
    if op.name == "complex.abs" and part.width < 64:  # The squares are exact, and can't overflow.
        return [convert_float(math_ops.sqrt(_squared_norm(*_parts(_widened(op.operands[0])))), part)]
    result = _FUNCTIONS[op.name](*map(_widened, op.operands))
    return [result if op.name == "complex.abs" else _converted(result, part)]


def _widened(number: ir.Value) -> ir.Value:
    if isinstance(number.type, ir.IntegerType):
        return _complex(arith.sitofp(ir.F64Type.get(), number), _float(0))
    return _converted(number, ir.F64Type.get())


def _converted(z: ir.Value, part: ir.Type) -> ir.Value:
    return _complex(*(convert_float(each, part) for each in _parts(z)))


def _from_libm(name: str, *operands: ir.Value) -> ir.Value:
    """On x86-64 and AArch64, a `double complex` is passed and returned as two doubles are."""
    parts = [part for each in operands for part in _parts(each)]
    module, pair = module_of(parts[0].owner.operation), ir.Type.parse("!llvm.struct<(f64, f64)>")
    if name not in ir.SymbolTable(module):
        with ir.InsertionPoint(body(module)):
            declare_pure(name, parts[0].type, len(parts), pair)
    result = call_pure(name, pair, parts)
    return _complex(*(llvm.extractvalue(parts[0].type, result, [at]) for at in range(2)))


def _abs(z: ir.Value) -> ir.Value:
    """Unlike a call of `hypot`, this vectorises. A Newton step on the exact residual rounds it correctly."""
    x, y = map(math_ops.absf, _parts(z))
    is_swapped = _is("OLT", x, y)
    large, small = arith.select(is_swapped, y, x), arith.select(is_swapped, x, y)
    up, down, one = _float(2.0**600), _float(2.0**-600), _float(1)
    is_huge, is_tiny = _is("OGT", large, _float(2.0**400)), _is("OLT", large, _float(2.0**-400))
    scale, inverse = (
        arith.select(is_huge, first, arith.select(is_tiny, second, one))
        for first, second in ((down, up), (up, down))
    )
    a, b = arith.mulf(large, scale), arith.mulf(small, scale)
    root = math_ops.sqrt(math_ops.fma(a, a, arith.mulf(b, b)))
    root_squared, a_squared = arith.mulf(root, root), arith.mulf(a, a)
    residual = arith.addf(
        math_ops.fma(arith.negf(b), b, arith.subf(root_squared, a_squared)),
        arith.subf(
            math_ops.fma(root, root, arith.negf(root_squared)), math_ops.fma(a, a, arith.negf(a_squared))
        ),
    )
    refined = arith.subf(root, arith.divf(residual, arith.addf(root, root)))
    return _unless_infinite(
        arith.mulf(arith.select(_is("OGT", root, _float(0)), refined, root), inverse), x, y
    )


def _squared_norm(x: ir.Value, y: ir.Value) -> ir.Value:
    return _unless_infinite(arith.addf(arith.mulf(x, x), arith.mulf(y, y)), x, y)


def _unless_infinite(size: ir.Value, *parts: ir.Value) -> ir.Value:
    """Infinity if either part is infinite, even if the other is NaN."""
    infinity = _float(math.inf)
    is_infinite = arith.ori(*(_is("OEQ", math_ops.absf(each), infinity) for each in parts))
    return arith.select(is_infinite, infinity, size)


def _expm1(z: ir.Value) -> ir.Value:
    (x, y), (real, imaginary) = _parts(z), _parts(_from_libm("cexp", z))
    sine = math_ops.sin(arith.mulf(y, _float(0.5)))
    near = arith.subf(
        arith.mulf(math_ops.expm1(x), math_ops.cos(y)), arith.mulf(arith.addf(sine, sine), sine)
    )
    is_near = _is("OLT", math_ops.absf(x), _float(1))
    return _complex(arith.select(is_near, near, arith.subf(real, _float(1))), imaginary)


def _log1p(z: ir.Value) -> ir.Value:
    """Corrects the rounding error of `1 + z` to first order."""
    x, y = _parts(z)
    shifted = arith.addf(x, _float(1))
    real, imaginary = _parts(_from_libm("clog", _complex(shifted, y)))
    lost = arith.subf(x, arith.subf(shifted, _float(1)))
    mended = arith.addf(real, arith.divf(arith.mulf(lost, shifted), _squared_norm(shifted, y)))
    return _complex(arith.select(_is("OLT", math_ops.absf(x), _float(0.5)), mended, real), imaginary)


def _pow(base: ir.Value, exponent: ir.Value) -> ir.Value:
    """Handles a base or an exponent of 0, for which C doesn't define `cpow`."""
    vanishes = arith.andi(complex_ops.eq(base, _constant(0)), _is("OGT", complex_ops.re(exponent), _float(0)))
    power = arith.select(vanishes, _constant(0), _from_libm("cpow", base, exponent))
    return arith.select(complex_ops.eq(exponent, _constant(0)), _constant(1), power)


def _atan2(y: ir.Value, x: ir.Value) -> ir.Value:
    """Its definition, `-i log((x + iy) / sqrt(x² + y²))`, picks the branch, and `catan` gives the digits."""
    turned = complex_ops.add(x, complex_ops.mul(_constant(1j), y))
    radius = _from_libm("csqrt", complex_ops.add(complex_ops.mul(x, x), complex_ops.mul(y, y)))
    size, angle = _parts(_from_libm("clog", complex_ops.div(turned, radius)))
    real, imaginary = _parts(_from_libm("catan", complex_ops.div(y, x)))
    turns = math_ops.roundeven(arith.divf(arith.subf(angle, real), _float(math.pi)))
    refined = _complex(arith.addf(real, arith.mulf(turns, _float(math.pi))), imaginary)
    return arith.select(_is("ORD", turns, imaginary), refined, _complex(angle, arith.negf(size)))


def _parts(z: ir.Value) -> tuple[ir.Value, ir.Value]:
    return complex_ops.re(z), complex_ops.im(z)


def _complex(real: ir.Value, imaginary: ir.Value) -> ir.Value:
    return complex_ops.create_(ir.ComplexType.get(real.type), real, imaginary)


def _constant(number: complex) -> ir.Value:
    return _complex(_float(number.real), _float(number.imag))


def _float(number: float) -> ir.Value:
    return arith.constant(ir.F64Type.get(), float(number))


def _is(predicate: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return arith.cmpf(arith.CmpFPredicate[predicate], a, b)


_FUNCTIONS: dict[str, Callable[..., ir.Value]] = {
    **{
        f"complex.{name}": partial(_from_libm, f"c{name}")
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh")
    },
    "complex.abs": _abs,
    "complex.expm1": _expm1,
    "complex.log1p": _log1p,
    "complex.pow": _pow,
    "complex.powi": _pow,
    "complex.atan2": _atan2,
    "complex.rsqrt": lambda z: complex_ops.div(_constant(1), _from_libm("csqrt", z)),
}
