"""The functions of `scipy.signal` that are a product between Fourier transforms."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import lift
from meshdsl.frontends.numpy.dispatch import implements_scipy, origins_of
from meshdsl.frontends.numpy.library.fft import scipy_transform, scipy_transform_axes
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.ops.fft import fast_length


@implements_scipy("signal.oaconvolve")
@implements_scipy("signal.fftconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = lift(in1), lift(in2)
    retrace_with(origins_of((a, b)))
    if a.ndim != b.ndim or mode not in ("full", "same", "valid") or (axes is not None and not np.size(axes)):
        raise ValueError('it takes arrays of one rank, some axes, and the mode "full", "same" or "valid"')
    if not (a.size and b.size):
        return lift(np.zeros(0))
    # Along an axis of length 1, a convolution is a product that broadcasts.
    dims = [dim for dim in normalize_axes(axes, a.ndim) if min(a.shape[dim], b.shape[dim]) > 1]
    lengths = {dim: a.shape[dim] + b.shape[dim] - 1 for dim in dims}
    name = "fft" if np.iscomplexobj(a) or np.iscomplexobj(b) else "rfft"
    padded = list(map(fast_length, lengths.values()))
    if dims:
        first, second = (scipy_transform_axes(name, each, padded, dims) for each in (a, b))
        result = scipy_transform_axes(f"i{name}", first * second, padded, dims)
    else:
        result = a * b
    kept = full = [lengths.get(dim, size) for dim, size in enumerate(result.shape)]
    if mode == "same":
        kept = list(a.shape)
    elif mode == "valid":
        excess = {dim: a.shape[dim] - b.shape[dim] for dim in dims}
        if min(excess.values(), default=0) < 0 < max(excess.values()):
            raise ValueError('for the mode "valid", one array must be at least as large along every axis')
        kept = [abs(excess[dim]) + 1 if dim in dims else size for dim, size in enumerate(full)]
    return result[tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(full, kept, strict=True))].copy()


@implements_scipy("signal.hilbert")
def hilbert(x: Any, N: int | None = None, axis: int = -1) -> Any:
    if np.iscomplexobj(x):
        raise ValueError("x must be real")
    half = np.moveaxis(scipy_transform("rfft", x, N, axis), axis, -1)
    length = np.shape(x)[axis] if N is None else N
    half[..., 1 : (length + 1) // 2] *= 2
    return scipy_transform("ifft", np.moveaxis(half, -1, axis), length, axis)
