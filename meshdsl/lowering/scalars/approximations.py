"""Polynomial approximations of `exp`, `tanh` and `erf` for f32 and narrower types, without branches.

LLVM vectorises them on any processor. glibc's vector functions exist on few, and go lane by lane for
arguments such as the minus infinity of a masked softmax. The polynomials are minimax fits.
"""

import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith
from mlir.dialects import math as math_ops

from meshdsl.lowering.scalars import floats
from meshdsl.mlir.build import convert_float, integer
from meshdsl.mlir.rewrite import expand_ops

_EXP = (0.0013814558, 0.008368736, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0)
"""`exp(r)` for `|r| <= log(2) / 2`, from the highest power down."""
_TANH = (-0.005717043, 0.020650586, -0.053743497, 0.13331491, -0.33333284, 0.0)
"""`tanh(x) / x - 1` in `x²`, for `|x| <= 0.625`."""
_ERF = (-0.0005631423, 0.0049175518, -0.026711311, 0.1128018, -0.37612325, 0.12837912)
"""`erf(x) / x - 1` in `x²`, for `|x| <= 1`."""
_LOG2_ERFC = (-0.0016597069, 0.021320311, -0.12787206, -0.944228, -1.6121229, -0.0038544529)
"""`log2(erfc(x))` for `1 <= x <= 4`, weighted by `erfc(x)`."""

_ROUNDER = 1.5 * 2**23
"""Adding this rounds a float to an integer, which then stands in the sum's lowest bits."""
_LOG_2_HIGH = 355 / 512
"""The leading bits of `log(2)`, so few that its multiples are exact."""
_UNDERFLOW, _OVERFLOW = -104.0, 89.0


def approximate(module: ir.Operation) -> None:
    functions = {"math.exp": _exp, "math.tanh": _tanh, "math.erf": _erf}

    def build(op: ir.Operation) -> list[ir.Value] | None:
        type = op.result.type
        if not isinstance(type, ir.FloatType) or type.width > 32:
            return None
        return [convert_float(functions[op.name](convert_float(op.operands[0], ir.F32Type.get())), type)]

    if floats.allowed(module, floats.APPROXIMATE):
        expand_ops(module, functions, build)


def _exp(x: ir.Value) -> ir.Value:
    vanishes = _is_below(x, _UNDERFLOW)
    # Many processors take a hundred times as long over a product that underflows.
    power, fraction = _reduce_exp(arith.select(vanishes, _float(0), _clamp_above(x, _OVERFLOW)))
    # In two steps, the exponent may be that of an infinity or of a subnormal number.
    half = arith.shrsi(power, _int(1))
    result = arith.mulf(arith.mulf(fraction, _two_to(half)), _two_to(arith.subi(power, half)))
    return arith.select(vanishes, _float(0), result)


def _tanh(x: ir.Value) -> ir.Value:
    size = math_ops.absf(x)
    power, fraction = _reduce_exp(arith.mulf(_clamp_above(size, 10), _float(2)))
    far = arith.subf(_float(1), arith.divf(_float(2), _multiply_add(fraction, _two_to(power), _float(1))))
    return math_ops.copysign(arith.select(_is_below(size, 0.625), _near_zero(size, _TANH), far), x)


def _erf(x: ir.Value) -> ir.Value:
    size = math_ops.absf(x)
    exponent = _polynomial(_clamp_above(size, 4), _LOG2_ERFC)
    power, whole = _rounded(arith.addf(exponent, _float(_ROUNDER)))
    in_base_2 = [each * math.log(2) ** degree for degree, each in enumerate(reversed(_EXP))][::-1]
    erfc = arith.mulf(_polynomial(arith.subf(exponent, whole), in_base_2), _two_to(power))
    far = arith.subf(_float(1), erfc)
    return math_ops.copysign(arith.select(_is_below(size, 1), _near_zero(size, _ERF), far), x)


def _reduce_exp(x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Range reduction: `n` and `f` such that `exp(x)` is `2**n * f`."""
    power, whole = _rounded(_multiply_add(x, _float(1 / math.log(2)), _float(_ROUNDER)))
    rest = _multiply_add(
        whole, _float(_LOG_2_HIGH - math.log(2)), _multiply_add(whole, _float(-_LOG_2_HIGH), x)
    )
    return power, _polynomial(rest, _EXP)


def _rounded(shifted: ir.Value) -> tuple[ir.Value, ir.Value]:
    """What was added to `_ROUNDER`, as an integer and as a float. Unlike a conversion, this takes a NaN."""
    bits, zero = (arith.bitcast(integer(32), each) for each in (shifted, _float(_ROUNDER)))
    return arith.subi(bits, zero), arith.subf(shifted, _float(_ROUNDER))


def _near_zero(x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    return _multiply_add(x, _polynomial(arith.mulf(x, x), coefficients), x)


def _polynomial(x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    total = _float(coefficients[0])
    for coefficient in coefficients[1:]:
        total = _multiply_add(total, x, _float(coefficient))
    return total


def _two_to(power: ir.Value) -> ir.Value:
    return arith.bitcast(ir.F32Type.get(), arith.shli(arith.addi(power, _int(127)), _int(23)))


def _clamp_above(x: ir.Value, limit: float) -> ir.Value:
    """A minimum that propagates NaN."""
    return arith.select(arith.cmpf(arith.CmpFPredicate.OGT, x, _float(limit)), _float(limit), x)


def _is_below(x: ir.Value, limit: float) -> ir.Value:
    return arith.cmpf(arith.CmpFPredicate.OLT, x, _float(limit))


def _multiply_add(left: ir.Value, right: ir.Value, term: ir.Value) -> ir.Value:
    return floats.with_fastmath(
        arith.addf(floats.with_fastmath(arith.mulf(left, right), "contract"), term), "contract"
    )


def _float(value: float) -> ir.Value:
    return arith.constant(ir.F32Type.get(), float(value))


def _int(value: int) -> ir.Value:
    return arith.constant(integer(32), value)
