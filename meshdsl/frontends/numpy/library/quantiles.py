"""Medians, quantiles and percentiles, from order statistics."""

import math
from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, is_python_number, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, is_traced, origins_of, unsupported
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.library.masks import Selection, on_arrays_and_selections
from meshdsl.frontends.numpy.library.selections import sorting_last
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.dtypes import FLOAT, INT, widened
from meshdsl.tensor.ops.sort import ascending, sort

_FEW_RANKS, _SMALL_SHARE = 16, 2**-10
"""A search for each of more ranks than these, and than this share of a row, would cost more than a sort."""


def _plotting_position(alpha: float, beta: float) -> Function:
    """Hyndman and Fan's continuous methods."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_PICKING: dict[str, Function] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
POSITIONS: dict[str, Function] = _PICKING | {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
"""For each method, where the level `q` lies among the ranks of `n` samples."""


class _Samples:
    """The elements along some axes, as rows. Those that are left out have the highest ranks."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        retrace_with(origins_of(a))
        selection = a.along_one_dimension() if isinstance(a, Selection) else None
        a = lift(a) if selection is None else sorting_last(selection)
        axes = normalize_axes(axis, a.ndim)
        others = [size for dim, size in enumerate(a.shape) if dim not in axes]
        self.length = math.prod(a.shape[dim] for dim in axes)
        if not self.length or a.dtype.kind == "c":
            unsupported("an order statistic of complex numbers or of none", a)
        self._rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(*others, self.length)
        self._shape = [1 if dim in axes else size for dim, size in enumerate(a.shape)] if keepdims else others
        self.dtype, count = a.dtype, self.length
        if selection is not None:
            count = selection.mask.sum() * (self.length // selection.mask.size)
        self.is_empty = count == 0
        self._is_nan: Any = None if selection is None else self.is_empty
        if a.dtype.kind == "f" and (skips_nan or selection is not None):
            numbers = (self._rows == self._rows).sum(-1, keepdims=True)
            count, self._is_nan = (numbers, None) if skips_nan else (count, numbers < count)
        elif a.dtype.kind == "f":
            self._is_nan = np.isnan(self._rows).any(-1, keepdims=True)
        self.count: Any = np.maximum(count, 1) if is_traced(count) else count

    def at(self, *ranks: Any) -> list[Any]:
        """For each argument, the elements of those ranks. Both lie along the last axis."""
        rows, wanted = self._rows, np.concatenate([np.atleast_1d(each) for each in ranks], -1)
        if (count := wanted.shape[-1]) > max(_FEW_RANKS, self.length * _SMALL_SHARE) or not count:
            ordered = np.sort(rows)
            found: Any = ordered[..., wanted] if wanted.ndim < 2 else np.take_along_axis(ordered, wanted, -1)
        else:
            places = lift(np.broadcast_to(lift(wanted), (*rows.shape[:-1], count))).value()
            found = wrap_value(sort([rows.value()], rows.ndim - 1, ascending(rows.dtype), places)[0])
        return np.split(found, len(ranks), -1)

    def result(self, figures: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        """From the figures along the last axis, which come first in it and have this shape."""
        if self._is_nan is not None and dtype.kind == "f":
            figures = np.where(self._is_nan, np.nan, figures)
        return np.moveaxis(cast(figures, dtype), -1, 0).reshape((*shape, *self._shape)).copy()[()]


def _median(
    skips_nan: bool, a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    if isinstance(a, Selection) and a.keeps_length(axis):
        return a.with_reduced(
            _median(skips_nan, a.values, a.own_axes(axis), keepdims=keepdims), axis, keepdims
        )
    samples = _Samples(a, axis, keepdims, skips_nan)
    dtype = np.median(np.ones(1, samples.dtype)).dtype
    low, high = (cast(x, widened(dtype)) for x in samples.at((samples.count - 1) // 2, samples.count // 2))
    return samples.result(np.where(samples.count % 2 == 1, low, (low + high) / 2), (), dtype)


def _quantile(
    plain: Function,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if isinstance(a, Selection) and a.keeps_length(axis):
        figures = _quantile(plain, a.values, q, a.own_axes(axis), method=method, keepdims=keepdims)
        return a.with_reduced(figures, axis, keepdims)
    samples = _Samples(a, axis, keepdims, skips_nan := plain.__name__.startswith("nan"))
    if method != "linear" or lift(q).dtype.kind != "f":
        retrace_with(origins_of(q))
    example = (
        q
        if not is_traced(q)
        else q.dtype.type().item()
        if is_python_number(q)
        else np.zeros(1, lift(q).dtype)
    )
    dtype = plain(np.ones(2, samples.dtype), example, method=method).dtype
    if not (skips_nan and dtype.kind == "f"):
        require(np.logical_not(samples.is_empty), "an empty selection has no quantiles")
    levels = np.ravel(lift(q) if is_traced(q) else q)
    levels = levels / 100 if "percentile" in plain.__name__ else levels
    require(((levels >= 0) & (levels <= 1)).all(), f"a level of np.{plain.__name__} is out of range")
    interpolates = method not in _PICKING and (method != "linear" or levels.dtype.kind == "f")
    # Rounded as in NumPy, since that decides on which side of a jump a level falls.
    real = levels.dtype if levels.dtype.kind == "f" else FLOAT
    count, last = cast(samples.count, real) if is_traced(samples.count) else samples.count, samples.count - 1
    positions = np.clip(POSITIONS[method](count, levels.astype(real)).astype(FLOAT), 0, last)
    ranks = np.floor(positions).astype(INT)
    if interpolates:
        below, above = samples.at(ranks, np.minimum(ranks + 1, last))
        step, weight = above - below, positions - ranks
        figures = np.where(weight < 0.5, below + step * weight, above - step * (1 - weight))
    else:
        (figures,) = samples.at(ranks)
    return samples.result(figures, lift(q).shape, dtype)


on_arrays_and_selections(np.median)(partial(_median, False))
on_arrays_and_selections(np.nanmedian)(partial(_median, True))
_function: Function
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    on_arrays_and_selections(_function)(partial(_quantile, _function))
