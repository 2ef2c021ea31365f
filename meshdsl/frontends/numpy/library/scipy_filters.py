"""Convolutions of `scipy.signal` and `scipy.ndimage`, as sums over sliding windows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from meshdsl.frontends.numpy.arrays import cast, common_type, lift
from meshdsl.frontends.numpy.dispatch import implements_scipy, is_traced, origins_of, unsupported
from meshdsl.frontends.numpy.recording import refuse
from meshdsl.tensor.dtypes import FLOAT

_SIGNAL_MODES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_IMAGE_MODES = {"constant": "constant", "wrap": "wrap", "reflect": "symmetric", "mirror": "reflect",
                "nearest": "edge"}  # fmt: skip
"""Both give the modes of `np.pad`."""


def _windows(array: Any, shape: Any, margins: Any, mode: str | None, filler: Any) -> Any:
    if mode is None or array.ndim != len(shape):
        raise ValueError("it takes a kernel with as many dimensions as the array, and a known boundary")
    padded = np.pad(array, margins, mode, **({"constant_values": filler} if mode == "constant" else {}))  # type: ignore[call-overload]
    return sliding_window_view(padded, shape)


@implements_scipy("signal.convolve2d")
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    dtype = common_type(lift(in1), lift(in2))
    image, kernel = cast(in1, dtype), cast(in2, dtype)
    if mode not in ("full", "same", "valid") or image.ndim != 2:
        raise ValueError('it takes two matrices, and mode="full", "same" or "valid"')
    if mode == "valid" and image.size < kernel.size:
        image, kernel = kernel, image
    margins = [
        {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode] for n in kernel.shape
    ]
    windows = _windows(image, kernel.shape, margins, _SIGNAL_MODES.get(boundary), fillvalue)
    return np.tensordot(windows, np.flip(kernel).copy(), 2)


def _filtered(input: Any, weights: Any, mode: str, cval: Any, is_flipped: bool) -> Any:
    """As in SciPy, it sums in double precision, and leaves out the weights that are all but zero."""
    image, kernel = lift(input), cast(weights, FLOAT) if is_traced(weights) else np.asarray(weights, FLOAT)
    if image.dtype.kind not in "iuf" or lift(weights).dtype.kind == "c":
        unsupported("a filter of booleans or complex numbers", input, weights)
    if image.dtype.kind != "f" and lift(weights).dtype.kind == "f":
        refuse(
            "this filter truncates sums of floats, so their order would show. Convert the image with "
            ".astype(float).",
            origins_of((input, weights)),
        )
    kernel = np.flip(kernel) if is_flipped else kernel
    margins = [(n // 2, (n - 1) // 2)[:: -1 if is_flipped else 1] for n in kernel.shape]
    windows = _windows(cast(image, FLOAT), kernel.shape, margins, _IMAGE_MODES.get(mode), cval)
    counts = abs(kernel) > np.finfo(FLOAT).eps
    return cast((windows * kernel).sum(tuple(range(-kernel.ndim, 0)), where=counts), image.dtype)


implements_scipy("ndimage.correlate")(
    lambda input, weights, *, mode="reflect", cval=0.0: _filtered(input, weights, mode, cval, False)
)
implements_scipy("ndimage.convolve")(
    lambda input, weights, *, mode="reflect", cval=0.0: _filtered(input, weights, mode, cval, True)
)


def _separable(input: Any, sizes: Any, weights_for: Callable[[Any], Any], mode: str, cval: Any) -> Any:
    """A filter along each axis in turn."""
    image = lift(input)
    for dim, size in enumerate(np.broadcast_to(np.asarray(sizes), image.ndim)):
        image = _filtered(image, _along(weights_for(size), dim, image.ndim), mode, cval, False)
    return image


def _along(weights: Any, dim: int, ndim: int) -> Any:
    return np.reshape(weights, [-1 if each == dim else 1 for each in range(ndim)])


@implements_scipy("ndimage.gaussian_filter")
def gaussian_filter(
    input: Any, sigma: Any, *, mode: str = "reflect", cval: Any = 0.0, truncate: float = 4.0
) -> Any:
    def bell(width: float) -> Any:
        radius = int(truncate * width + 0.5)
        weights = np.exp(-0.5 / width**2 * np.arange(-radius, radius + 1) ** 2) if radius > 0 else np.ones(1)
        return weights / weights.sum()

    return _separable(input, sigma, bell, mode, cval)


@implements_scipy("ndimage.uniform_filter")
def uniform_filter(input: Any, size: Any = 3, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return _separable(input, size, lambda count: np.full(max(count, 1), 1 / max(count, 1)), mode, cval)


@implements_scipy("ndimage.laplace")
def laplace(input: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    stencils = (_along([1, -2, 1], dim, lift(input).ndim) for dim in range(lift(input).ndim))
    return sum(_filtered(input, each, mode, cval, False) for each in stencils)
