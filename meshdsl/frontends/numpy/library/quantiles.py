"""Medians, quantiles and percentiles, from order statistics."""

import math
from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, is_python_number, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, implements, is_traced, origins_of, unsupported
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.dtypes import FLOAT, INT, widened
from meshdsl.tensor.ops.sort import ascending, sort

_FEW_RANKS, _SMALL_SHARE = 16, 2**-10
"""A search for each of more ranks than these, and than this share of a row, would cost more than a sort."""


class _Samples:
    """The elements along some axes, as rows. Those that are left out have the highest ranks."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        retrace_with(origins_of(a))
        a = lift(a)
        axes = normalize_axes(axis, a.ndim)
        others = [size for dim, size in enumerate(a.shape) if dim not in axes]
        self.length = math.prod(a.shape[dim] for dim in axes)
        if not self.length or a.dtype.kind == "c":
            unsupported("an order statistic of complex numbers or of none", a)
        self._rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(*others, self.length)
        self._shape = [1 if dim in axes else size for dim, size in enumerate(a.shape)] if keepdims else others
        self.count: Any = self.length
        self._has_nan = None
        if a.dtype.kind == "f" and skips_nan:
            self.count = np.maximum((self._rows == self._rows).sum(-1, keepdims=True), 1)
        elif a.dtype.kind == "f":
            self._has_nan = np.isnan(self._rows).any(-1, keepdims=True)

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
        if self._has_nan is not None:
            figures = np.where(self._has_nan, np.nan, figures)
        return np.moveaxis(cast(figures, dtype), -1, 0).reshape((*shape, *self._shape)).copy()[()]


def _median(
    skips_nan: bool, a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    samples, dtype = _Samples(a, axis, keepdims, skips_nan), np.median(np.ones(1, lift(a).dtype)).dtype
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
    samples = _Samples(a, axis, keepdims, skips_nan=plain.__name__.startswith("nan"))
    if method != "linear" or lift(q).dtype.kind != "f":
        retrace_with(origins_of(q))
    example = q if not is_traced(q) else 0.5 if is_python_number(q) else np.zeros(1, lift(q).dtype)
    dtype = plain(np.ones(2, lift(a).dtype), example, method=method).dtype
    if not is_traced((q, samples.count)):
        # The quantiles of the ranks themselves say where to look, by any method.
        positions = np.ravel(plain(np.arange(samples.length), q, method=method))
    elif method == "linear":
        fractions = lift(q).ravel() / (100 if "percentile" in plain.__name__ else 1)
        require(
            ((fractions >= 0) & (fractions <= 1)).all(), f"a level of np.{plain.__name__} is out of range"
        )
        positions = (samples.count - 1) * cast(fractions, FLOAT)
    else:
        unsupported(f"np.{plain.__name__} by the method {method!r}, at places that depend on data,", a, q)
    ranks = np.floor(positions).astype(INT)
    if positions.dtype.kind == "f":
        below, above = samples.at(ranks, np.minimum(ranks + 1, samples.count - 1))
        step, weight = above - below, positions - ranks
        figures = np.where(weight < 0.5, below + step * weight, above - step * (1 - weight))
    else:
        (figures,) = samples.at(ranks)
    return samples.result(figures, lift(q).shape, dtype)


implements(np.median)(partial(_median, False))
implements(np.nanmedian)(partial(_median, True))
_function: Function
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    implements(_function)(partial(_quantile, _function))
