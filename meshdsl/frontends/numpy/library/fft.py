"""`np.fft`. A transform over several axes is one along each."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy import layouts
from meshdsl.frontends.numpy.arrays import Traced, cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import IMPLEMENTATIONS, implements, implements_scipy
from meshdsl.frontends.numpy.library.joining import slice_along
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.dtypes import real_type
from meshdsl.tensor.ops import fft


def _transform(name: str, a: Traced, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    retrace_with(a.origins())
    dim, inverse = normalize_axis_index(axis, a.ndim), name.startswith("i")
    default = 2 * (a.shape[dim] - 1) if name == "irfft" else a.shape[dim]
    n = default if n is None else operator.index(n)
    # NumPy checks the arguments, and chooses the type.
    dtype = getattr(np.fft, name)(np.zeros(1, a.dtype), min(n, 1), norm=norm).dtype
    source = _resized(
        cast(a, np.promote_types(dtype, np.complex64)), dim, n // 2 + 1 if name == "irfft" else n
    )
    if name == "irfft":
        result = fft.irfft(source.value(), dim, n)
    else:
        result = fft.rfft(source.value(), dim) if name == "rfft" else fft.fft(source.value(), dim, inverse)
    if norm == "ortho" or inverse != (norm == "forward"):
        count = np.array(n, np.result_type(real_type(a.dtype), 1.0))
        result = fft.scaled(result, float(np.reciprocal(np.sqrt(count) if norm == "ortho" else count)))
    strides = layouts.like(result.shape, [(a.shape, a.element_strides)])
    return wrap_value(cast(wrap_value(result), dtype).value(), strides=strides)


def _resized(array: Any, dim: int, length: int) -> Any:
    """Cropped, or padded with zeros."""
    widths = [(0, max(length - size, 0) * (each == dim)) for each, size in enumerate(array.shape)]
    return np.pad(slice_along(array, dim, 0, length), widths)


def _transform_axes(name: str, a: Traced, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    lengths = [-1] * len(axes) if s is None else s
    steps = [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes, strict=True)]
    if name == "irfft":
        *others, (last, dim) = steps
        for n, axis in others:
            a = _transform("ifft", a, n, axis, norm)
        return _transform(name, a, 2 * (last - 1) if s is None else last, dim, norm)
    if name == "rfft":
        a, name = _transform(name, a, *steps.pop(), norm), "fft"
    for n, axis in reversed(steps):
        a = _transform(name, a, n, axis, norm)
    return a


def _shift(sign: int, x: Traced, axes: Any = None) -> Any:
    retrace_with(x.origins())
    dims = normalize_axes(axes, x.ndim)
    return np.roll(x, [sign * (x.shape[dim] // 2) for dim in dims], dims)


def _register(name: str) -> None:
    implements(getattr(np.fft, name))(partial(_transform, name))
    implements(getattr(np.fft, f"{name}n"))(partial(_transform_axes, name))
    implements(getattr(np.fft, f"{name}2"))(
        lambda a, s=None, axes=(-2, -1), norm=None: _transform_axes(name, a, s, axes, norm)
    )
    for each in (name, f"{name}n", f"{name}2"):
        implements_scipy(f"fft.{each}")(partial(_as_scipy_does, IMPLEMENTATIONS[getattr(np.fft, each)]))


def _as_scipy_does(
    transform: Any, x: Any, *args: Any, overwrite_x: bool = False, workers: Any = None, **options: Any
) -> Any:
    """It computes on integers in double precision."""
    return transform(cast(x, np.result_type(lift(x).dtype, 1.0)), *args, **options)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _register(_name)
implements(np.fft.fftshift)(partial(_shift, 1))
implements(np.fft.ifftshift)(partial(_shift, -1))
