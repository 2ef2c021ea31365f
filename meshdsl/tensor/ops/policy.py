"""Where NumPy, XLA and PyTorch disagree about arithmetic.

On all else they agree. Integers wrap around, also the least one over -1. A shift by the whole width or more
shifts every bit out. `maximum` and `minimum` propagate NaN.
"""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, eq=False)
class Policy:
    """One framework's choices, as its CPU kernels make them on x86."""

    zero_divisor: Literal["zero", "all_ones", "error"]
    """The quotient of an integer and 0. The remainder is 0 with `zero`, and the dividend with `all_ones`."""
    negative_exponent: Literal["truncate", "error"]
    """An integer to a negative power. Truncated, it is 0 unless the base is 1 or -1."""
    cast_overflow: Literal["wrap", "saturate", "least"]
    """A float that doesn't fit the integer type that it is cast to. `saturate` also turns NaN into 0."""
    casts_through_float32: bool
    """Casts to and from a narrow float go by way of float32, so some round twice."""
    widens_narrow_floats: bool
    """An op on float16 or bfloat16 is computed in float32 and rounded once, however many steps it takes."""
    exact_powers: tuple[float, ...]
    """The scalar exponents that are computed by products, quotients and square roots, and not by `pow`."""
    sign_keeps_nan: bool
    """The sign of NaN is NaN, and not 0."""
    sign_keeps_negative_zero: bool
    zero_remainder_sign: Literal["divisor", "dividend"]
    """Whose sign a floored remainder of 0.0 takes."""
    imaginary_is_true: bool
    """A complex number is cast to true if only its imaginary part isn't 0."""
    fuses_complex_product: bool
    """Each part of a complex product is a fused multiply-add, so it rounds twice and not three times."""
    complex_functions: Literal["numpy", "xla", "c"]
    """Whose roundings, branch cuts and special values the other complex ops have: see `complex_math`."""


NUMPY = Policy(
    zero_divisor="zero",
    negative_exponent="error",
    cast_overflow="wrap",
    casts_through_float32=False,
    widens_narrow_floats=True,
    exact_powers=(-1, 0, 0.5, 1, 2),
    sign_keeps_nan=True,
    sign_keeps_negative_zero=False,
    zero_remainder_sign="divisor",
    imaginary_is_true=True,
    fuses_complex_product=True,
    complex_functions="numpy",
)
NUMPY_SCALARS = replace(NUMPY, fuses_complex_product=False)
"""NumPy's scalars don't go through its vectorised loops."""

XLA = Policy(
    zero_divisor="all_ones",
    negative_exponent="truncate",
    cast_overflow="saturate",
    casts_through_float32=False,
    widens_narrow_floats=False,
    exact_powers=(),
    sign_keeps_nan=True,
    sign_keeps_negative_zero=True,
    zero_remainder_sign="dividend",
    imaginary_is_true=False,
    fuses_complex_product=False,
    complex_functions="xla",
)

TORCH = Policy(
    zero_divisor="error",
    negative_exponent="truncate",
    cast_overflow="least",
    casts_through_float32=True,
    widens_narrow_floats=True,
    exact_powers=(-2, -1, -0.5, 0, 0.5, 1, 2, 3),
    sign_keeps_nan=False,
    sign_keeps_negative_zero=False,
    zero_remainder_sign="dividend",
    imaginary_is_true=True,
    fuses_complex_product=False,
    complex_functions="c",
)
