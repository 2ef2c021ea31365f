"""Expand powers with common constant exponents. The C library's `pow` is slow, above all below zero."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from mlir import ir
from mlir.dialects import arith
from mlir.dialects import math as math_ops

from meshdsl.lowering.scalars import floats
from meshdsl.mlir.build import convert_float
from meshdsl.mlir.rewrite import expand_ops
from meshdsl.mlir.traversal import constant_of

_LARGEST_EXPONENT = 16

Base = TypeVar("Base")
DoubleDouble = tuple[ir.Value, ir.Value | None]
"""A float, and its rounding error."""


def _inverse(x: ir.Value) -> ir.Value:
    return arith.divf(arith.constant(x.type, 1.0), x)


def _root(x: ir.Value) -> ir.Value:
    """Unlike `sqrt`, `pow` takes -0 and minus infinity as positive."""
    is_lowest = arith.cmpf(arith.CmpFPredicate.OEQ, x, arith.constant(x.type, -math.inf))
    return math_ops.absf(arith.select(is_lowest, x, math_ops.sqrt(x)))


def _integer_power(exponent: int, x: ir.Value) -> ir.Value:
    """Computes in twice the precision of `x`, so that the result is rounded once, as by `pow`."""
    if x.type.width < 64:
        wide = arith.extf(ir.F64Type.get(), x)
        power = _by_squaring(wide, abs(exponent), arith.mulf)
        return arith.truncf(x.type, power if exponent > 0 else _inverse(power))
    base: DoubleDouble = (x, None)
    if exponent < 0:
        inverse = _inverse(x)
        base = inverse, arith.mulf(math_ops.fma(arith.negf(inverse), x, arith.constant(x.type, 1.0)), inverse)
    power, error = _by_squaring(base, abs(exponent), _compensated_product)
    # A zero keeps its sign, and an infinity has no error to add.
    is_usual = arith.cmpf(arith.CmpFPredicate.OLT, math_ops.absf(error), math_ops.absf(power))
    return arith.select(is_usual, arith.addf(power, error), power)


def _by_squaring(base: Base, exponent: int, times: Callable[[Base, Base], Base]) -> Base:
    if exponent == 1:
        return base
    half = _by_squaring(base, exponent // 2, times)
    return times(times(half, half), base) if exponent % 2 else times(half, half)


def _compensated_product(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    product = arith.mulf(a[0], b[0])
    error = math_ops.fma(a[0], b[0], arith.negf(product))
    for (_, lost), (other, _) in ((a, b), (b, a)):
        error = error if lost is None else math_ops.fma(lost, other, error)
    return product, error


_POWERS: dict[float, Callable[[ir.Value], ir.Value]] = {
    **{n: partial(_integer_power, n) for n in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1) if n},
    1: lambda x: x,
    2: lambda x: arith.mulf(x, x),
    -1: _inverse,
    0.5: _root,
    -0.5: lambda x: _inverse(_root(x)),
}


def expand_powers(module: ir.Operation) -> None:
    if floats.allowed(module, floats.APPROXIMATE):
        expand_ops(module, ["math.powf"], _expansion)


def _expansion(op: ir.Operation) -> list[ir.Value] | None:
    (base, exponent), type = op.operands, op.result.type
    constant = constant_of(exponent) if isinstance(type, ir.FloatType) else None
    if constant is None or not (power := _POWERS.get(constant.value)):
        return None
    return [convert_float(power(convert_float(base, ir.F32Type.get() if type.width < 32 else type)), type)]
