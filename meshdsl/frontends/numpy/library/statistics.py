"""Means, variances, covariances and norms."""

import math
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, as_number, cast, lift
from meshdsl.frontends.numpy.dispatch import implements, implements_scipy, unsupported
from meshdsl.frontends.numpy.library.elementwise import complex_of, require, required
from meshdsl.frontends.numpy.library.reductions import keep_dims
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.tensor.dtypes import FLOAT, DType, real_type, widened


def _inexact(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else FLOAT


def _count(a: Traced, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return as_number(math.prod(a.shape[dim] for dim in normalize_axes(axis, a.ndim)))
    mask = lift(where)[(*[None] * (a.ndim - lift(where).ndim), ...)]
    axes = normalize_axes(axis, a.ndim)
    repeats = math.prod(a.shape[dim] for dim in axes if mask.shape[dim] == 1)
    return mask.sum(axes, keepdims=keepdims) * repeats


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a = lift(a)
    result = _inexact(a.dtype) if dtype is None else np.dtype(dtype)
    total = a.sum(axis, widened(result), keepdims=keepdims, where=where)
    return cast(total / _count(a, axis, keepdims, where), result)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    a = lift(a)
    result = _inexact(a.dtype) if dtype is None else np.dtype(dtype)
    squares = _squared(a - mean(a, axis, widened(result), keepdims=True, where=where))
    free = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    free = np.maximum(free, 0) if isinstance(free, Traced) else max(free, 0)
    return cast(squares.sum(axis, keepdims=keepdims, where=where) / free, real_type(result))


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return mean(a, axis, dtype, keepdims=keepdims, where=(a == a) & where)


@implements(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    ddof, where = ddof if correction is None else correction, (a == a) & where
    result = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where)
    if a.dtype.kind not in "fc":
        return result
    return np.where(_count(a, axis, keepdims, where) > ddof, result, math.nan)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = lift(a)
    if weights is None:
        result, total = mean(a, axis, keepdims=keepdims), _count(a, axis, keepdims, True)
    else:
        result, total = _weighted_mean(a, axis, weights, keepdims)
    return (result, np.full_like(result, total)[()]) if returned else result


def _weighted_mean(a: Any, axis: Any, weights: Any, keepdims: bool) -> tuple[Any, Any]:
    """And the sum of the weights."""
    weights = lift(weights)
    dtype = np.result_type(_inexact(a.dtype), weights.dtype)
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise ValueError("the weights must have the array's shape, or the length of the one axis")
        weights = weights[(..., *[None] * (a.ndim - 1 - axis % a.ndim))][(*[None] * (axis % a.ndim), ...)]
    weights = cast(weights, dtype)
    total = weights.sum(axis, keepdims=keepdims)
    total = required(total, total != 0, "the weights of np.average sum to zero")
    return (a * weights).sum(axis, keepdims=keepdims) / total, total


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    tables = [lift(each) for each in (m, y) if each is not None]
    if y is not None and tables[1].shape[:-1] == (1,):  # NumPy never transposes a second table of one row.
        tables[1] = tables[1][0]
    rows: Any = np.concatenate([np.atleast_2d(each if rowvar else each.T) for each in tables])
    rows = cast(rows, np.result_type(rows.dtype, FLOAT) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred, free = rows - rows.mean(1, keepdims=True), rows.shape[1] - ddof
        return (centred @ centred.T.conj() * (1 / free if free > 0 else math.inf)).squeeze()
    counts, trust = (cast(1 if each is None else each, FLOAT) for each in (fweights, aweights))
    is_sound = (counts >= 0) & (counts == np.rint(counts)) & ~(trust < 0)
    require(is_sound.all(), "the weights of np.cov can't be negative, and fweights must be whole")
    means, total = _weighted_mean(rows, 1, weights := counts * trust, keepdims=True)
    centred, total = cast(rows - means, rows.dtype), total.real[0, 0]
    free = total - ddof * (weights * trust).sum() / total
    return (centred @ (centred * weights).T.conj() * (1 / np.maximum(free, 0))).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    return correlations(cov(x, y, rowvar))


def correlations(table: Any) -> Any:
    """From a table of covariances."""
    if not table.shape:
        return table / table
    spread = np.sqrt(np.diagonal(table).real)
    scaled = table / spread[:, None] / spread
    real = np.clip(scaled.real, -1, 1)
    return complex_of(real, np.clip(scaled.imag, -1, 1)) if scaled.dtype.kind == "c" else real


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = cast(x, _inexact(x.dtype))
    if ord in (math.inf, -math.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, real_type(x.dtype), keepdims=keepdims)
    wide = cast(x, widened(x.dtype))
    total = (_squared(wide) if ord == 2 else abs(wide) ** ord).sum(axis, keepdims=keepdims)
    return cast(total ** (1 / ord), real_type(x.dtype))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = normalize_axes(axis, x.ndim)
    if ord is None or len(axes) == 1 or (ord == "fro" and len(axes) == 2):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        figure = values.sum(-1) if ord == "nuc" else values[..., 0 if ord > 0 else -1][()]
        return keep_dims(figure, x.shape, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        unsupported(f"the matrix norm {ord!r}", x)
    sums = abs(cast(x, _inexact(x.dtype))).sum(axes[abs(ord) != 1], keepdims=True)
    return keep_dims((np.max if ord > 0 else np.min)(sums, axes), x.shape, axes, keepdims)


@implements_scipy("special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(lift(x) - lift(x).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@implements_scipy("special.logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = cast(a, _inexact(lift(a).dtype))
    if a.dtype.kind == "c":
        unsupported("scipy.special.logsumexp of complex numbers", a)
    top = a.max(axis, keepdims=True, initial=-math.inf)
    is_top = a == top
    # The largest terms are 1 each, and are kept apart so that they don't absorb the others.
    ones, rest = (
        is_top.sum(axis, a.dtype, keepdims=True),
        np.exp(a - top).sum(axis, keepdims=True, where=~is_top),
    )
    result = top + np.log1p(rest + (ones - 1))
    return result if keepdims else result.squeeze(normalize_axes(axis, a.ndim))[()]


@implements_scipy("spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    orders = {"euclidean": 2, "sqeuclidean": 2, "cityblock": 1}
    a, b = cast(XA, FLOAT), cast(XB, FLOAT)
    if metric not in orders:
        unsupported(f"the metric {metric!r}", XA, XB)
    if a.ndim != 2 or a.shape[1:] != b.shape[1:]:
        raise ValueError("it takes two matrices with as many columns")
    totals = (abs(a[:, None] - b) ** orders[metric]).sum(-1)
    return np.sqrt(totals) if metric == "euclidean" else totals


implements(np.linalg.matrix_norm)(lambda x, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))
implements(np.std)(lambda a, axis=None, dtype=None, **options: np.sqrt(var(a, axis, dtype, **options)))
implements(np.nanstd)(
    lambda a, axis=None, dtype=None, **options: np.sqrt(np.nanvar(a, axis, dtype, **options))
)
implements(np.ptp)(
    lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
)
implements(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: (a != 0).sum(axis, keepdims=keepdims))
