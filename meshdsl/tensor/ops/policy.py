"""Where NumPy, XLA and PyTorch disagree about arithmetic. All that isn't listed here is the same in all."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False)
class Policy:
    """One framework's choices, as its CPU kernels make them on x86."""

    cast_overflow: Literal["wrap", "saturate", "least"]
    """What a float gives that an integer type can't hold. `saturate` also turns NaN into 0."""
    casts_through_float32: bool
    """Casts to and from a narrow float go by way of float32, so some round twice."""
    imaginary_is_true: bool
    """A complex number whose real part is 0 can be cast to true."""


NUMPY = Policy(cast_overflow="wrap", casts_through_float32=False, imaginary_is_true=True)
XLA = Policy(cast_overflow="saturate", casts_through_float32=False, imaginary_is_true=False)
TORCH = Policy(cast_overflow="least", casts_through_float32=True, imaginary_is_true=True)
