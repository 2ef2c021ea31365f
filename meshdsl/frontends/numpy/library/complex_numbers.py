"""The ufuncs of complex numbers that are written on the parts, for NumPy's roundings and special values."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, mapped
from meshdsl.frontends.numpy.library.primitives import known_value, primitive
from meshdsl.scalar.expressions import apply
from meshdsl.tensor.dtypes import element_type

_WHOLE_POWERS = 100
"""NumPy multiplies out the smaller whole powers, so that the square of `1j` is exactly -1."""


def complex_of(real: Any, imaginary: Any) -> Any:
    dtype = np.dtype(f"c{2 * real.itemsize}")
    return mapped(dtype, lambda *parts: apply("complex.create", parts, element_type(dtype)), real, imaginary)


def _scaled(z: Any, factor: float) -> Any:
    return complex_of(z.real * factor, z.imag * factor)


def _swapped(z: Any) -> Any:
    """`1j * conj(z)`, with no product that could make NaN of an infinity."""
    return complex_of(z.imag, z.real)


def _multiply(a: Any, b: Any) -> Any:
    """NumPy's loop for arrays rounds just one of the two products in each part."""
    if not (a.shape or b.shape):
        return primitive("complex.mul", a, b)
    return complex_of(
        primitive("math.fma", a.real, b.real, -(a.imag * b.imag)),
        primitive("math.fma", a.real, b.imag, a.imag * b.real),
    )


def _smith(z: Any) -> tuple[Any, Any, Any]:
    """For Smith's division: if the real part is the larger, the parts' ratio, and `|z|²` over the larger."""
    re, im = z.real, z.imag
    is_flat = abs(re) >= abs(im)
    large, small = np.where(is_flat, re, im), np.where(is_flat, im, re)
    ratio = small / large
    return is_flat, ratio, large + small * ratio


def _divide(a: Any, b: Any) -> Any:
    (is_flat, ratio, size), re, im = _smith(b), a.real, a.imag
    real = np.where(is_flat, re + im * ratio, re * ratio + im)
    imaginary = np.where(is_flat, im - re * ratio, im * ratio - re)
    return np.where(b == 0, _scaled(a, math.inf), _scaled(complex_of(real, imaginary), 1 / size))


def _reciprocal(z: Any) -> Any:
    is_flat, ratio, size = _smith(z)
    return complex_of(np.where(is_flat, 1, ratio) / size, -np.where(is_flat, ratio, 1) / size)


def complex_power(base: Any, exponent: Any) -> Any:
    n, one = exponent.real, cast(1, base.dtype)
    known = known_value(n) if known_value(exponent.imag) == 0 else None
    is_whole = (exponent.imag == 0) & (n == np.floor(n)) & (abs(n) < _WHOLE_POWERS)
    count, times = np.where(is_whole, abs(n), 0).astype(np.int32), partial(primitive, "complex.mul")
    product, square = one, base
    for bit in range((_WHOLE_POWERS if known is None else int(min(_WHOLE_POWERS, abs(known)))).bit_length()):
        product, square = np.where(count & 1 << bit, times(product, square), product), times(square, square)
    # The first three powers take no product with 1, which would make NaN beside an infinite part.
    square = times(base, base)
    firsts = [one, base, square, times(base, square), one / product]
    result = np.select([n == 0, n == 1, n == 2, n == 3, n < 0], firsts, product)
    if known not in range(1 - _WHOLE_POWERS, _WHOLE_POWERS):
        result = np.where(is_whole, result, primitive("complex.pow", base, exponent))
    return np.where((base == 0) & (exponent != 0), np.where(n > 0, 0 * one, math.nan * one), result)


def _expm1(z: Any) -> Any:
    x, y = z.real, z.imag
    return complex_of(np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y))


def _sign(z: Any) -> Any:
    x, y, size = z.real, z.imag, abs(z)
    vertical = complex_of(np.zeros_like(x), np.copysign(1, y))
    horizontal = complex_of(np.copysign(1, x), np.zeros_like(y))
    infinite = np.where(np.isinf(x), np.where(np.isinf(y), complex(math.nan, math.nan), horizontal), vertical)
    return np.where(size == math.inf, infinite, np.where(size == 0, 0, complex_of(x / size, y / size)))


ON_PARTS: dict[np.ufunc, Callable[..., Any]] = {
    np.multiply: _multiply,
    np.divide: _divide,
    np.reciprocal: _reciprocal,
    np.expm1: _expm1,
    np.sign: _sign,
    np.isinf: lambda z: np.isinf(z.real) | np.isinf(z.imag),
    np.rint: lambda z: complex_of(np.rint(z.real), np.rint(z.imag)),
    np.log2: lambda z: _scaled(np.log(z), math.log2(math.e)),
    np.log10: lambda z: _scaled(np.log(z), math.log10(math.e)),
    np.exp2: lambda z: np.exp(_scaled(z, math.log(2))),
    np.sinh: lambda z: _swapped(np.sin(_swapped(z))),
    np.cosh: lambda z: np.cos(complex_of(z.imag, -z.real)),
    np.equal: lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    np.not_equal: lambda a, b: ~(a == b),
}
