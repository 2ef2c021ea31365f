"""The three ops to which PyTorch reduces `torch.fft`, and the conjugates that it puts around them."""

import math
from collections.abc import Sequence

from meshdsl.frontends.pytorch.kernels.operands import AtenRule, Expected
from meshdsl.tensor.builder import generate
from meshdsl.tensor.ir import Shape, Value
from meshdsl.tensor.ops.creation import cast, element
from meshdsl.tensor.ops.fft import fftn
from meshdsl.tensor.ops.movement import extract_slice
from meshdsl.tensor.ops.scalars import arithmetic, call


def _scale(signal: Shape, dims: Sequence[int], normalization: int) -> float:
    """The modes 0, 1 and 2 divide by nothing, by the root of the number of points, and by that number."""
    return float(math.prod(signal[dim] for dim in dims) ** (-normalization / 2))


def _complex_to_complex(
    result: Expected, x: Value, dims: Sequence[int], normalization: int, forward: bool
) -> Value:
    return fftn(x, dims, not forward, _scale(x.shape, dims, normalization)) if dims else x


def _real_to_complex(
    result: Expected, x: Value, dims: Sequence[int], normalization: int, onesided: bool
) -> Value:
    if not onesided:
        return _complex_to_complex(result, cast(x, result.dtype), dims, normalization, True)
    return fftn(x, dims, False, _scale(x.shape, dims, normalization), x.shape[dims[-1]])


def _complex_to_real(
    result: Expected, x: Value, dims: Sequence[int], normalization: int, length: int
) -> Value:
    shape = [length // 2 + 1 if dim == dims[-1] else extent for dim, extent in enumerate(x.shape)]
    half = extract_slice(x, shape, [0] * len(shape))
    return fftn(half, dims, True, _scale(result.shape, dims, normalization), length)


def _conjugate(result: Expected, x: Value) -> Value:
    return generate(x.shape, x.dtype, call("complex.conj", element(x))) if x.dtype.kind == "c" else x


RULES: dict[str, AtenRule] = {
    "_fft_c2c": _complex_to_complex,
    "_fft_r2c": _real_to_complex,
    "_fft_c2r": _complex_to_real,
    **dict.fromkeys(("_conj", "_conj_physical"), _conjugate),
    # The imaginary part of a conjugate.
    "_neg_view": lambda _, x: generate(x.shape, x.dtype, arithmetic("negative", x.dtype, element(x))),
}
