"""The calls that the NumPy sweep makes, and the arrays that they are made on."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

DTYPES = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16")
_FOR_FUNCTIONS = ("?", "i1", "u8", "f2", "f4", "f8", "c8")


class Case(NamedTuple):
    text: str
    dtype: str
    rule: str
    """How floats are judged. See `numpy_sweep.differences`."""


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = {0, 1, 2, 3, 7, 10, 100, -1, -2, -3, -7, info.bits - 1, info.bits, 2**24 + 1, 2**53 + 1}
        values |= {info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max}
        return np.array(sorted(each for each in values if info.min <= each <= info.max), dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.eps / 8, 0.5, 1, 2, np.log(info.max) + 0.25, info.max, np.inf]
    if dtype.kind == "f":
        sizes += [
            info.tiny,
            0.1,
            1 - info.epsneg,
            1 + info.eps,
            1.5,
            2.5,
            3,
            np.pi,
            10,
            1000,
            1 / info.eps + 1,
        ]
    parts = np.array([*sizes, *(-float(each) for each in sizes), np.nan], info.dtype)
    if dtype.kind == "f":
        return np.append(parts, -parts[-1])
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


@cache
def arrays(name):
    dtype, generator = np.dtype(name), np.random.default_rng(0)

    def usual(*shape):
        if dtype.kind in "biu":
            return generator.integers(-9 * (dtype.kind == "i"), 2 if name == "?" else 10, shape).astype(dtype)
        parts = generator.normal(size=(2, *shape))
        return (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)

    special = special_values(dtype)
    x, y = (np.concatenate([each.ravel(), usual(500)]) for each in np.meshgrid(special, special))
    if dtype.kind in "fc":
        reach = np.finfo(dtype).maxexp - 3
        x, y = (
            np.concatenate([each, (usual(500) * 2 ** generator.uniform(-reach, reach, 500)).astype(dtype)])
            for each in (x, y)
        )
    odd, tame = usual(6, 37), np.array([0, -0.0, np.inf, -np.inf, np.nan]) if dtype.kind in "fc" else special
    odd[1:, ::5], odd[4] = generator.choice(tame, (5, 8)), tame[-1]
    return {
        **{"x": x, "y": y, "s": odd, "e": usual(0, 3)},
        **{"a": usual(5, 6), "b": usual(6, 4), "t": usual(3, 4, 6), "v": usual(6), "w": usual(70)},
        "r": np.sort(np.concatenate([usual(70), special[:: len(special) // 41 + 1]])),
        "g": (np.arange(61) if dtype.kind in "biu" else np.arange(-30, 31) / 10).astype(dtype),
        "k": np.array([3, 0, -1, 2, 2, 4]),
        "m": np.array([True, False, True, True, False, False]),
    }


_APPROXIMATE = "exp|log(2|10|1p)?$|cbrt|(arc)?(sin|cos|tan)|(float_)?power|hypot"
_ON_COMPLEX = {"ulps": ("absolute", "sqrt", "sign"), "modulus": ("expm1", "power", "float_power")}

# `x` and `y` hold every pair of special values, and `s` has them in rows. `r` is sorted, `g` a grid of round
# numbers, `e` empty, `k` indices and `m` a mask. A call is made for the kinds of type after its `@`, or all.
_CALLS = {
    "exact": """
        x + 1; 2 - x; x * 0.1; x / 3; x / 0.1; 1 / x; x // 3; x % 3; x // -1; x % -2.5; x ** 0; x ** 1
        x ** 3 @c; x ** -2 @c; x ** 13 @c; a ** k @c; x ** 2; x ** -1 @fc; x ** 0.5 @biuf; x << 1; x >> 70
        x < 0.1 @biuf; x == -1; x > 2**63 @iuf; x + 0; x * 0; x - x; x / x; (x + y) - y; x * y / y; x * y + x
        x * x - y * y @biuf; x * 3 * 0.1 @biuf; x / y / 3; -(x - y); 0 - x; x + np.float32(0.1)
        x * np.int8(3) @biuf; x + 1j; x < y.astype('i8') @biu; x + y.astype('u8') @biu
        x.astype('f2').astype('f8'); x.astype('f4'); x.astype('?'); x.astype('c8'); x.astype('c16')
        x.astype('i1') @biu; x.astype('u8') @biu; (a * 9).astype('i2'); abs(a * 9).astype('u4')
        x.astype('i8') @f; x.astype('i4') @f; np.reciprocal(x | 1) @iu; np.where(x, x, y)
        np.where(x != y, 1, x); np.select([x != 0, y != 0], [x, y], 1); np.round(x); np.round(x, 1)
        np.around(a * 9, -1); np.fix(x); np.real(x); np.imag(x); np.nan_to_num(x)
        np.nan_to_num(x, nan=1, posinf=2); np.isclose(x, y); np.isclose(x, y, 0.5, 1, True); np.isposinf(x)
        np.isneginf(x); np.polyval(v, x) @biuf; np.piecewise(x, [x == 1, x == 2], [np.square, 3, 0]) @iuf
        np.allclose(s, s); np.array_equal(s, s); np.any(s, 1); np.all(s, 0); np.any(e); np.all(e, 0)
        np.count_nonzero(x); np.argmax(s, 1); np.argmin(s, 0); np.argmax(x); np.argmin(x); np.argmax(e, 1)
        np.argmax(e); np.max(e); np.cumsum(s, 1); np.cumsum(e); np.cumprod(s, 1) @biuf; np.nancumsum(s)
        np.cumulative_sum(s, axis=0, include_initial=True); np.cumulative_prod(v) @biuf; np.prod(s, 1) @biuf
        np.prod(x) @biuf; np.prod(e, 0); np.nanprod(s, 1) @biuf; np.logical_xor.reduce(s, 1)
        np.bitwise_and.reduce(s, 1); np.subtract.accumulate(w); np.subtract.outer(v, w); np.diff(x)
        np.diff(a, 2, 0, prepend=0); np.diff(e); np.gradient(s[2], 0.1); np.gradient(a, 0.3, edge_order=2)
        np.cross(a[:, :3], v[3:]) @biuf; np.outer(s[2], s[3]) @biu; np.kron(a, b) @biuf; np.searchsorted(r, x)
        np.searchsorted(r, x, 'right'); np.searchsorted(g, x) @iuf; np.searchsorted(g, 0.1) @iuf
        np.searchsorted(r, r.astype('i8')) @iu; np.searchsorted(e.ravel(), v); np.digitize(x, g) @iuf
        np.digitize(x, g[::-1], True) @iuf; np.digitize(g, [0.1, 0.1, 0.7]); np.digitize(v, w); np.isin(x, s)
        np.isin(x, 0.1); np.isin(v, e); np.isin(x, [-1, 2**53 + 1], invert=True); np.histogram(g)
        np.histogram(g, 60, (-3, 3)); np.histogram(g, 20, (0.1, 2.1), True); np.histogram(g, 7, (1, 1))
        np.histogram(g, 30, (np.float32(-0.3), np.float32(2.7))); np.histogram(g, 9, (np.float64(0.1), 1))
        np.histogram(x, 10, (0, 1)); np.histogram(x, [-np.inf, 0, 0.1, 1, 1, np.inf]); np.histogram(g, g[::3])
        np.histogram(x, 5) @biu; np.histogram(s); np.histogram(e); np.histogram(a[:1, :1], 3)
        np.histogram(v, w); np.histogram(g, 12, (g[3], g[-4])); np.histogram(v, 3, (2, 1)); np.histogram(v, 0)
        np.histogram(k, 4, weights=k); np.histogram(np.arange(70) % 9, 4, weights=w) @biu
        np.histogram2d(g, g[::-1], (30, 12)); np.histogram2d(g, g, 20, [[-1, 1], [0.1, 2.1]], True)
        np.histogram2d(x, y, [0, 0.1, 1, 2]); np.bincount(g, minlength=61); np.bincount(k + 1, minlength=6)
        np.unravel_index(g, (7, 9)); np.interp(x, np.arange(6) / 10, v) @biuf
        np.interp(x, g, g[::-1], -1, 2) @iuf; np.interp(x, [1], [2])
        np.interp(np.arange(-2, 76) / 2, np.arange(37), s[2]) @biuf; np.interp(g, [0, 1, 1, 2], v[:4]) @biuf
        np.linspace(v[0], v[1], 31) @biuf; np.linspace(s[2], s[3], 7, False) @biuf
        np.linspace(0.1, v, 1) @biuf; np.linspace(0, 60, 14, dtype=T); np.linspace(0, 5e-324, 9, dtype=T)
        np.linspace(0.1, 0.7, 50, retstep=True) @b; np.arange(2, dtype=T); np.arange(0.1, 9, 0.3, T)
        np.arange(100, 3, -7, T); np.arange(-0.0, 3, dtype=T); np.arange(3, 1, dtype=T)
        np.mgrid[0.1:2:0.3, 0:1:7j] @b; np.ogrid[-1:1:0.1] @b
        np.mgrid[0.1:2:50j] @b; np.ogrid[:3, 9:0:-2] @b; np.ogrid[0:1:1j, :2] @b
        np.indices((2, 3), T); np.zeros((2, 0), T)
        np.ones(3, T); np.full(3, s[4, 0]); np.full_like(v, 2.5); np.zeros_like(e); np.ones_like(v)
        np.empty((0, 2), T); np.empty_like(e); np.eye(3, 4, 1, T); np.identity(2, T); np.tri(3, 2, -1, T)
        np.fromfunction(np.maximum, (2, 2), dtype=T); np.asarray([v, v]); np.array(s, ndmin=3)
        np.from_dlpack(v); np.tril(s, 1); np.triu(s); np.diag(s[2], 1); np.diagonal(s, 2); np.meshgrid(v, k)
        np.astype(v, 'c16'); np.can_cast(v, 'f4'); np.zeros(1, np.result_type(v, 1.0)); np.take(s, k, 1)
        np.take(v, g, mode='wrap'); np.take(v, x, mode='clip'); np.take(e, k[:0], 0); s[k, k]
        np.take_along_axis(s, k[:, None], 1); np.choose(m, [v, 1]); np.concatenate([e, a[:, :3]])
        np.concat([s, v], None); np.stack([v, k], 1); np.hstack([v, 1]); np.vstack([a, v]); np.dstack([v, v])
        np.column_stack([b, v]); np.block([[a], [v]]); np.append(v, 0.5); np.insert(v, 2, 1)
        np.delete(s, [1, 3], 1); np.r_[v, 1]; np.c_[v, k]; np.roll(s, (1, -40), (0, 1)); np.roll(e, 1)
        np.tile(v, (2, 0)); np.tile(v, 3); np.repeat(s, 2, 0); np.repeat(e, 2); np.pad(s, 1)
        np.pad(v, 8, 'reflect'); np.pad(v, 8, 'wrap'); np.pad(a, 1, 'edge'); np.pad(v, 2, 'symmetric')
        np.pad(e, 1, constant_values=1); np.pad(a, 1, 'mean') @biu; np.reshape(s, (37, 6))
        np.reshape(e, (3, 0)); np.ravel(s, 'F'); np.permute_dims(t, (2, 0, 1)); np.matrix_transpose(t)
        np.moveaxis(t, 0, 2); np.flip(s); np.squeeze(a[:1]); np.expand_dims(e, 1); np.broadcast_to(v, (0, 6))
        np.broadcast_arrays(a, v); np.rot90(s); np.unstack(b, axis=1); np.array_split(v, 4); s[::-2, 30:3:-4]
        np.linalg.diagonal(t); x.view(f'u{x.itemsize}'); np.vander(x, 5); np.vander(v, increasing=True)
        np.vander(v, 0); np.vander(v, 1); np.vander(x, 2); np.vander(x, 3); np.vander(e.ravel(), 3)
    """,
    "ulps": """
        x ** 3 @biuf; x ** 4 @biuf; x ** 7 @biuf; x ** 12 @biuf; x ** -2 @f; x ** -5.0 @biuf; x ** -0.5 @biuf
        x ** 1.5 @biuf; 2 ** x @buf; 10.0 ** x @biuf; x ** (y & 127) @i; np.angle(x); np.angle(x, True)
        np.sinc(a / 9) @biuf; np.expm1(x).imag @c; np.expm1(a / 1e6) @c; np.exp(np.log(a * 0 - 1)) @c
        special.erf(x) @f; special.expit(x) @f; special.log_expit(x) @f; special.logit(x) @f
        special.xlogy(x, y) @f; np.logaddexp(0, x) @f; np.logaddexp2(x, 0) @f; np.logspace(0, 2, 5, dtype=T)
        np.log(np.exp(a + 9j)).imag @c; special.entr(x) @biuf; special.xlog1py(x, y) @biuf
    """,
    "signless": """
        np.clip(x, 0, 1); np.clip(x, y, 3); np.clip(x, max=y); np.clip(x, -1000, 1000); np.max(s, 1)
        np.min(s, 0); np.max(x); np.nanmax(s, 1); np.nanmin(x); np.ptp(s, 1); np.max(e, 0, initial=1)
        np.fmax.reduce(s, 1); np.min(a, 1, where=m, initial=1); np.maximum.accumulate(s, 1)
        np.pad(s, 1, 'maximum'); a[:, m].max(1); np.outer(s[2], s[3]) @f; np.linalg.norm(s, np.inf, 1) @biuf
        np.linalg.vector_norm(x, ord=0)
    """,
    "cancelling": "special.erfc(x) @f; special.ndtr(x) @f",
    "modulus": """
        x ** 0.5 @c; a ** 1.5 @c; 2 ** a @c; np.prod(a, 1) @c; np.cumprod(v) @c; np.linspace(v[0], v[1], 9) @c
        np.outer(v, w) @c; np.sinc(a / 9) @c; np.polyval(v, a) @c
    """,
    "sum": """
        np.sum(s, 1); np.sum(s, 0); np.sum(x) @biu; np.sum(e, 0); np.sum(t, (0, 2), keepdims=True)
        np.sum(w, dtype='f4'); np.sum(s, 1, T); np.sum(a, 1, where=m, initial=1); np.nansum(s, 1)
        np.mean(s, 1); np.mean(e, 0); np.mean(a, 1, where=m); np.nanmean(s, 1); np.var(s, 1)
        np.var(w, ddof=1); np.var(v, correction=7); np.var(e); np.std(s, 0); np.nanvar(s, 1)
        np.nanstd(s, 1, ddof=40); np.average(a, 1, k); np.average(v, weights=k * 0); np.average(s, 1)
        np.cov(a); np.cov(v, k, bias=True); np.cov(b, rowvar=False, ddof=9); np.cov(s); np.corrcoef(a)
        np.linalg.norm(w); np.linalg.norm(s, axis=1); np.linalg.norm(a, 1); np.linalg.norm(w, 3)
        np.linalg.norm(e); np.linalg.norm(w / 8192) * 8192; np.linalg.vector_norm(a, axis=0, ord=-1)
        np.linalg.matrix_norm(t); np.trace(s, 1); np.linalg.trace(t); a[:, m].mean(1); np.trapezoid(s, dx=0.1)
        np.trapezoid(a, v); a @ b; s @ s.T @biuf; e.T @ e; e @ e.T; np.matmul(t, b); np.dot(w, w)
        np.dot(s[2], 2) @biuf; np.vdot(w, w); np.vecdot(s, s[0]) @biuf; np.inner(a, t)
        np.tensordot(t, b, ([2, 1], [0, 1])); np.matvec(a, v); np.vecmat(v, b)
        np.einsum('ij,jk,k', a, b, v[:4]); np.einsum('ij->j', s); np.linalg.matrix_power(b[:4], 3)
        np.linalg.multi_dot([a, b, b.T]); np.convolve(w, v); np.convolve(w, s[2, :9], 'same') @biuf
        np.correlate(v, w, 'full'); np.correlate(s[2], v) @biuf; np.pad(a, 1, 'mean') @fc
        np.bincount(k + 1, v, 6); np.histogram(np.arange(70) % 9, 4, weights=w) @fc
        np.histogram(np.arange(70) % 9, [0, 2, 7], density=True, weights=abs(w))
        np.histogram2d(k, k, 2, weights=v); np.interp(np.arange(-2, 14) / 2, np.arange(6), v) @c
    """,
}
_OTHERS = """
    np.sort(s); np.argsort(s, stable=True); np.unique_all(w); np.unique_counts(w); np.unique_inverse(w)
    np.sort(np.unique_values(w)); np.nonzero(w)[0].sum(); np.fft.fft(w); np.linalg.inv(b[:4])
    np.linalg.det(b[:4]); np.median(w)
"""


def _calls(text):
    for call in filter(None, map(str.strip, re.split("[;\n]", text))):
        expression, kinds = re.fullmatch(r"(.*?)(?: @([biufc]+))?", call).groups()
        yield from (
            (expression, each) for each in _FOR_FUNCTIONS if np.dtype(each).kind in (kinds or "biufc")
        )


def _ufunc_rule(name, dtype):
    if name in ("maximum", "minimum", "fmax", "fmin"):
        return "signless"
    if name.startswith("logaddexp"):
        return "cancelling"
    special = [rule for rule, names in _ON_COMPLEX.items() if name in names and dtype[0] == "c"]
    return special[0] if special else "ulps" if re.match(_APPROXIMATE, name) else "exact"


def all_cases():
    ufuncs = {each.__name__: each for each in vars(np).values() if isinstance(each, np.ufunc)}
    cases = [
        Case(f"np.{name}({'x, y' if ufunc.nin == 2 else 'x'})", dtype, _ufunc_rule(name, dtype))
        for name, ufunc in sorted(ufuncs.items())
        for dtype in DTYPES
        # NumPy leaves the reciprocal of the integer 0 to the processor.
        if not ufunc.signature and (name != "reciprocal" or dtype[0] in "fc")
    ]
    # With a huge exponent, no digit of a complex power is known, nor even its signs.
    cases = [
        each._replace(text=each.text.replace("y)", "np.where(np.isfinite(y) & (abs(y) > 100), 4, y))"))
        if "power" in each.text and each.dtype[0] == "c"
        else each
        for each in cases
    ]
    cases += [Case(*call, rule) for rule, text in _CALLS.items() for call in _calls(text)]
    return cases + [Case(*call, "sum") for call in _calls(_OTHERS)]
