"""The elementwise ops on complex numbers that are written on the parts.

MLIR's complex ops are lowered to the C library's. NumPy and XLA each depart from it in some roundings,
branch cuts and special values.
"""

import math

import numpy as np

from meshdsl.tensor.ops.number import Number, ScalarFormula, complex_number, where

_NAN = complex(math.nan, math.nan)
_WHOLE_POWERS = 100
"""NumPy multiplies out the smaller whole powers, so that the square of `1j` is exactly -1."""


def _scaled(z: Number, factor: Number | float) -> Number:
    return complex_number(z.real * factor, z.imag * factor)


def _swapped(z: Number) -> Number:
    """`1j * conj(z)`, with no product that could make NaN of an infinity."""
    return complex_number(z.imag, z.real)


def _multiply(a: Number, b: Number) -> Number:
    if not a.policy.fuses_complex_product:
        return a * b
    return complex_number(
        a.real.native("fma", b.real, -(a.imag * b.imag)), a.real.native("fma", b.imag, a.imag * b.real)
    )


def _smith_terms(z: Number) -> tuple[Number, Number, Number]:
    """For Smith's division: if the real part is the larger, the parts' ratio, and `|z|²` over the larger."""
    is_flat = abs(z.real) >= abs(z.imag)
    large, small = where(is_flat, z.real, z.imag), where(is_flat, z.imag, z.real)
    ratio = small / large
    return is_flat, ratio, large + small * ratio


def _numpy_divide(a: Number, b: Number) -> Number:
    (is_flat, ratio, size), re, im = _smith_terms(b), a.real, a.imag
    real = where(is_flat, re + im * ratio, re * ratio + im)
    imag = where(is_flat, im - re * ratio, im * ratio - re)
    return where(b.eq(0), _scaled(a, math.inf), _scaled(complex_number(real, imag), 1 / size))


def _reciprocal(z: Number) -> Number:
    is_flat, ratio, size = _smith_terms(z)
    return complex_number(where(is_flat, 1, ratio) / size, -where(is_flat, ratio, 1) / size)


def _numpy_power(base: Number, exponent: Number) -> Number:
    n, known, one = exponent.real, exponent.known, base.like(1)
    is_whole = exponent.imag.eq(0) & n.eq(n.native("floor")) & (abs(n) < _WHOLE_POWERS)
    count = where(is_whole, abs(n), 0).to(np.dtype(np.int32))
    product, square = one, base
    for bit in range((_WHOLE_POWERS if known is None else int(min(_WHOLE_POWERS, abs(known)))).bit_length()):
        product, square = where((count & 1 << bit).ne(0), product * square, product), square * square
    result = where(n < 0, _numpy_divide(one, product), product)
    # The first three powers take no product with 1, which would make NaN beside an infinite part.
    for small, power in enumerate([one, base, base * base, base * (base * base)]):
        result = where(n.eq(small), power, result)
    if known not in range(1 - _WHOLE_POWERS, _WHOLE_POWERS):
        result = where(is_whole, result, base.call("complex.pow", exponent))
    return where(base.eq(0) & exponent.ne(0), where(n > 0, 0, base.like(_NAN)), result)


def _numpy_expm1(z: Number) -> Number:
    x, y = z.real, z.imag
    half_sine = (y / 2).native("sin")
    real = x.native("expm1") * y.native("cos") - half_sine * half_sine * 2
    return complex_number(real, x.native("exp") * y.native("sin"))


def _numpy_sign(z: Number) -> Number:
    x, y, size = z.real, z.imag, abs(z)
    vertical = complex_number(x.like(0), y.like(1).native("copysign", y))
    horizontal = complex_number(x.like(1).native("copysign", x), y.like(0))
    infinite = where(x.is_infinite(), where(y.is_infinite(), _NAN, horizontal), vertical)
    return where(size.eq(math.inf), infinite, where(size.eq(0), 0, complex_number(x / size, y / size)))


def _xla_abs(z: Number) -> Number:
    """Even beside an infinity, a NaN gives NaN."""
    return where(z.is_nan(), math.nan, abs(z))


def _angle(z: Number) -> Number:
    return z.imag.native("arctan2", z.real)


def _polar(size: Number, angle: Number) -> Number:
    return complex_number(size * angle.native("cos"), size * angle.native("sin"))


def _xla_power(base: Number, exponent: Number) -> Number:
    re, im, size, angle = exponent.real, exponent.imag, _xla_abs(base), _angle(base)
    damping = (-(im * angle)).native("exp")
    result = _polar(size.call("math.powf", re) * damping, re * angle + im * size.native("log"))
    grows, shrinks = (re > 0) & im.eq(0), (re < 0) & im.eq(0)
    for condition, value in (
        (base.eq(0) & grows, 0),
        (base.eq(math.inf) & grows, math.inf),
        (base.eq(math.inf) & shrinks, 0),
        (base.eq(1) | exponent.eq(0), 1),
    ):
        result = where(condition, value, result)
    return result


def _xla_arctan2(y: Number, x: Number) -> Number:
    logarithm = ((x + y.like(1j) * y) / (x * x + y * y).native("sqrt")).native("log")
    return complex_number(logarithm.imag, -logarithm.real)


def _xla_clip(z: Number, low: Number, high: Number) -> Number:
    """Only the real parts count."""
    z = where(low.real >= z.real, low, z)
    return where(z.real <= high.real, z, high)


_SHARED: dict[str, ScalarFormula] = {
    "multiply": _multiply,
    "square": lambda z: _multiply(z, z),
    "reciprocal": _reciprocal,
    "power": lambda base, exponent: base.call("complex.pow", exponent),
    "rint": lambda z: complex_number(z.real.native("rint"), z.imag.native("rint")),
    "log2": lambda z: _scaled(z.native("log"), math.log2(math.e)),
    "log10": lambda z: _scaled(z.native("log"), math.log10(math.e)),
    "exp2": lambda z: _scaled(z, math.log(2)).native("exp"),
    "sinh": lambda z: _swapped(_swapped(z).native("sin")),
    "cosh": lambda z: complex_number(z.imag, -z.real).native("cos"),
}
_NUMPY: dict[str, ScalarFormula] = {
    "divide": _numpy_divide,
    "power": _numpy_power,
    "expm1": _numpy_expm1,
    "sign": _numpy_sign,
}
_XLA: dict[str, ScalarFormula] = {
    "absolute": _xla_abs,
    "arctan2": _xla_arctan2,
    "cbrt": lambda z: _polar(_xla_abs(z).native("cbrt"), _angle(z) / 3),
    "clip": _xla_clip,
    "exp": lambda z: where(abs(z.imag) < math.inf, z.native("exp"), _NAN),
    "maximum": lambda a, b: where(a > b, a, b),
    "minimum": lambda a, b: where(a < b, a, b),
    "power": _xla_power,
    # An imaginary part of -0 lies above the branch cut.
    "sqrt": lambda z: complex_number(z.real, z.imag + 0).native("sqrt"),
}
COMPLEX_OPS = {"c": _SHARED, "numpy": _SHARED | _NUMPY, "xla": _SHARED | _XLA}
"""By `Policy.complex_functions`."""
