"""SciPy's discrete cosine and sine transforms, through a Fourier transform of about twice the length.

Each is the sum over j of 2 x[j] cos(π (j + a) (k + b) / M), or sin. Its type gives a and b, and these M.
"""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.dispatch import implements_scipy
from meshdsl.frontends.numpy.library.fft import as_scipy_takes, resized
from meshdsl.frontends.numpy.library.joining import slice_along
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.support.fourier import roots_of_unity

_SHIFTS = {
    "dct": {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1)},
    "dst": {1: (2, 2), 2: (1, 2), 3: (2, 1), 4: (1, 1)},
}
"""2a and 2b, by type. The inverse swaps them."""


def _along(name: str, x: Any, type: int, dim: int, norm: Any, orthogonalize: bool) -> Any:
    inverse, length, real = name.startswith("i"), x.shape[dim], x.dtype
    a, b = _SHIFTS[name[-3:]][type][:: -1 if inverse else 1]
    period = 2 * (length + (a - 1 if type == 1 else 0))
    if not period:
        raise ValueError("a DCT of type 1 needs at least 2 points")
    inputs, outputs = (2 * np.arange(length) + shift for shift in (a, b))

    def times(array: Any, factors: Any) -> Any:
        dtype = np.promote_types(real, np.complex64) if np.iscomplexobj(factors) else real
        shaped = factors.astype(dtype).reshape(-1, *[1] * (x.ndim - dim - 1))
        return array if (factors == 1).all() else array * shaped

    # A point on an axis of symmetry has no mirror image, so it counts half.
    weights = np.where(inputs % period, 1, math.sqrt(0.5) if orthogonalize else 0.5)
    scales = np.where(outputs % period, 2, math.sqrt(2) if orthogonalize else 2)
    scales = scales / (
        math.sqrt(period) if norm == "ortho" else period if inverse != (norm == "forward") else 1
    )
    if b % 2:
        spectrum: Any = np.fft.fft(times(x, weights * roots_of_unity(inputs - a, 4 * period)), period, dim)
    else:
        spectrum = np.fft.rfft(times(x, weights), period, dim)
    phases = roots_of_unity(a * outputs, 4 * period) * (1j if name.endswith("dst") else 1)
    return times(slice_along(spectrum, dim, b // 2, b // 2 + length), scales * phases).real


def transform_axes(
    name: str,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    orthogonalize: bool | None = None,
) -> Any:
    x, steps = as_scipy_takes(x, s, axes)
    retrace_with(x.origins())
    if (type := operator.index(type)) not in _SHIFTS[name[-3:]]:
        raise ValueError(f"there is no type {type}. Give 1, 2, 3 or 4")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm!r}. Give "backward", "ortho" or "forward"')
    orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
    sides = [x.real, x.imag] if x.dtype.kind == "c" else [x]
    for n, dim in steps if name.startswith("i") else reversed(steps):
        if (length := x.shape[dim] if n is None else operator.index(n)) < 1:
            raise ValueError("the number of data points must be at least 1")
        sides = [_along(name, resized(each, dim, length), type, dim, norm, orthogonalize) for each in sides]
    return sides[0] + 1j * sides[1] if x.dtype.kind == "c" else sides[0].copy()


def transform(
    name: str,
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    orthogonalize: bool | None = None,
) -> Any:
    # Only in `s` does -1 stand for the array's own length.
    length = None if n is None else max(operator.index(n), 0)
    return transform_axes(name, x, type, length, operator.index(axis), norm, orthogonalize=orthogonalize)


for _name in ("dct", "idct", "dst", "idst"):
    implements_scipy(f"fft.{_name}")(partial(transform, _name))
    implements_scipy(f"fft.{_name}n")(partial(transform_axes, _name))
