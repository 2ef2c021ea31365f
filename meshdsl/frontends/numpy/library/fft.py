"""`np.fft` and `scipy.fft`. A transform over several axes is one along each."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from meshdsl.frontends.numpy import layouts
from meshdsl.frontends.numpy.arrays import Traced, cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, implements_scipy
from meshdsl.frontends.numpy.library.joining import slice_along
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.support import limits
from meshdsl.tensor.dtypes import real_type
from meshdsl.tensor.ops import fft

_TO_REAL, _FROM_REAL = ("irfft", "hfft"), ("rfft", "ihfft")


def _transform(name: str, a: Traced, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    retrace_with(a.origins())
    dim, inverse = normalize_axis_index(axis, a.ndim), name.startswith("i")
    default = 2 * (a.shape[dim] - 1) if name in _TO_REAL else a.shape[dim]
    n = default if n is None else operator.index(n)
    # NumPy checks the arguments, and chooses the type.
    dtype = getattr(np.fft, name)(np.zeros(1, a.dtype), min(n, 1), norm=norm).dtype
    count = np.array(n, np.result_type(real_type(a.dtype), 1.0))
    divisor = np.sqrt(count) if norm == "ortho" else count if inverse != (norm == "forward") else 1.0
    scale, working = float(np.reciprocal(divisor)), np.promote_types(dtype, np.complex64)
    if name in _TO_REAL:
        half = resized(cast(np.conj(a) if name == "hfft" else a, working), dim, n // 2 + 1)
        result = fft.irfft(half.value(), dim, n, scale)
    elif name in _FROM_REAL:
        result = fft.rfft(resized(cast(a, real_type(working)), dim, n).value(), dim, scale)
    else:
        result = fft.fft(resized(cast(a, working), dim, n).value(), dim, inverse, scale)
    array = cast(np.conj(wrap_value(result)) if name == "ihfft" else wrap_value(result), dtype)
    return wrap_value(array.value(), strides=layouts.like(result.shape, [(a.shape, a.element_strides)]))


def resized(array: Any, dim: int, length: int) -> Any:
    """Cropped, or padded with zeros."""
    if length > limits.ELEMENTS:
        raise ValueError(f"a length of {length} is over the limit of {limits.ELEMENTS:.3g} elements")
    if length <= array.shape[dim]:
        return slice_along(array, dim, 0, length)
    return np.pad(array, [(0, (length - size) * (each == dim)) for each, size in enumerate(array.shape)])


def _lengths_and_axes(a: Traced, s: Any, axes: Any) -> list[tuple[Any, int]]:
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    lengths = [None] * len(axes) if s is None else s
    if len(lengths) != len(axes):
        raise ValueError("s and axes have different lengths")
    dims = [normalize_axis_index(axis, a.ndim) for axis in axes]
    return [(a.shape[dim] if n == -1 else n, dim) for n, dim in zip(lengths, dims, strict=True)]


def _transform_axes(name: str, a: Traced, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    steps = _lengths_and_axes(a, s, axes)
    plain = "ifft" if name.startswith("i") else "fft"
    calls = [(plain, a.shape[dim] if n is None else n, dim) for n, dim in steps]
    if name != plain:
        if not steps:
            raise ValueError("at least 1 axis must be transformed")
        calls[-1] = (name, *steps[-1])
    # As in `fft.fftn`, an inverse retraces the forward transform's steps. NumPy's order matters for repeats.
    retraces = name == "ifft" and len({dim for _, dim in steps}) == len(steps)
    for each, n, dim in calls if retraces or name in _TO_REAL else reversed(calls):
        a = _transform(each, a, n, dim, norm)
    return a


def as_scipy_takes(x: Any, s: Any = None, axes: Any = None) -> tuple[Any, list[tuple[Any, int]]]:
    """The array in the type that SciPy computes in, and the length, if given, and index of each axis."""
    x = lift(x)
    steps = _lengths_and_axes(
        x, *(each if each is None else np.atleast_1d(each).tolist() for each in (s, axes))
    )
    if len({dim for _, dim in steps}) < len(steps):
        raise ValueError("all axes must be unique")
    return cast(x, np.promote_types(np.result_type(x.dtype, 1.0), np.float32)), steps


def scipy_transform(
    name: str,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    return _transform(name, as_scipy_takes(x)[0], n, axis, norm).copy()  # SciPy's results are row-major.


def scipy_transform_axes(
    name: str,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    array, steps = as_scipy_takes(x, s, axes)
    result = _transform_axes(name, array, [n for n, _ in steps], [dim for _, dim in steps], norm)
    return result.copy() if steps else lift(x)


def _on_two_axes(transform: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, s=None, axes=(-2, -1), norm=None, overwrite_x=False, workers=None: transform(
        x, s, axes, norm
    )


def _shift(sign: int, x: Traced, axes: Any = None) -> Any:
    retrace_with(x.origins())
    dims = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    return np.roll(x, [sign * (x.shape[dim] // 2) for dim in dims], dims)


def _register(name: str) -> None:
    implements(getattr(np.fft, name))(partial(_transform, name))
    implements_scipy(f"fft.{name}")(partial(scipy_transform, name))
    implements_scipy(f"fft.{name}n")(partial(scipy_transform_axes, name))
    implements_scipy(f"fft.{name}2")(_on_two_axes(partial(scipy_transform_axes, name)))
    if hasattr(np.fft, f"{name}n"):
        implements(getattr(np.fft, f"{name}n"))(partial(_transform_axes, name))
        implements(getattr(np.fft, f"{name}2"))(
            lambda a, s=None, axes=(-2, -1), norm=None: _transform_axes(name, a, s, axes, norm)
        )


for _name in ("fft", "ifft", *_TO_REAL, *_FROM_REAL):
    _register(_name)
for _name, _sign in (("fftshift", 1), ("ifftshift", -1)):
    implements(getattr(np.fft, _name))(implements_scipy(f"fft.{_name}")(partial(_shift, _sign)))
