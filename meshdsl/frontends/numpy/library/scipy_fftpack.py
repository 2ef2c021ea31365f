"""`scipy.fftpack`, which differs from `scipy.fft` in its arguments, its scaling and its real spectra."""

from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.dispatch import implements_scipy
from meshdsl.frontends.numpy.library import fft, scipy_dct


def _fourier(name: str, x: Any, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    return fft.scipy_transform(name, x, n, axis)


def _fourier_axes(name: str, x: Any, shape: Any = None, axes: Any = None, overwrite_x: bool = False) -> Any:
    return fft.scipy_transform_axes(name, x, shape, axes)


def _fourier_2d(name: str, x: Any, shape: Any = None, axes: Any = (-2, -1), overwrite_x: bool = False) -> Any:
    return fft.scipy_transform_axes(name, x, shape, axes)


def _cosine(
    name: str,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
) -> Any:
    return scipy_dct.transform(name, x, type, n, axis, _norm(name, norm))


def _cosine_axes(
    name: str,
    x: Any,
    type: int = 2,
    shape: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
) -> Any:
    return scipy_dct.transform_axes(name, x, type, shape, axes, _norm(name, norm))


def _norm(name: str, norm: Any) -> Any:
    """An inverse is scaled as a forward transform is."""
    opposite = {None: "forward", "backward": "forward", "forward": "backward"}
    return opposite.get(norm, norm) if name.startswith("i") else norm


@implements_scipy("fftpack.rfft")
def rfft(x: Any, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    """Real and imaginary parts alternate, without those that are always 0."""
    half = np.moveaxis(fft.scipy_transform("rfft", x, n, axis), axis, -1)
    parts = np.stack([half.real, half.imag], -1).reshape(*half.shape[:-1], 2 * half.shape[-1])
    length = np.shape(x)[axis] if n is None else n
    return np.moveaxis(np.concatenate([parts[..., :1], parts[..., 2 : length + 1]], -1), -1, axis).copy()


@implements_scipy("fftpack.irfft")
def irfft(x: Any, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    packed = np.moveaxis(fft.as_scipy_takes(x)[0], axis, -1)
    if np.iscomplexobj(packed):
        raise TypeError("x must be real")
    last, length = packed.ndim - 1, packed.shape[-1] if n is None else n
    packed = fft.resized(fft.resized(packed, last, length), last, length | 1)
    half = np.concatenate([packed[..., :1], packed[..., 1::2] + 1j * packed[..., 2::2]], -1)
    return fft.scipy_transform("irfft", np.moveaxis(half, -1, axis), length, axis)


for _name in ("fft", "ifft"):
    for _suffix, _function in (("", _fourier), ("2", _fourier_2d), ("n", _fourier_axes)):
        implements_scipy(f"fftpack.{_name}{_suffix}")(partial(_function, _name))
for _name in ("dct", "idct", "dst", "idst"):
    implements_scipy(f"fftpack.{_name}")(partial(_cosine, _name))
    implements_scipy(f"fftpack.{_name}n")(partial(_cosine_axes, _name))
