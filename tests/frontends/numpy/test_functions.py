"""NumPy's functions, each against NumPy on three ranks."""

import numpy as np
import pytest

from tests.frontends.numpy.checking import check_expressions

GENERATOR = np.random.default_rng(0)
ODD = np.array([0.0, -0.0, 1.5, -2.5, 7.0, -7.0, 0.5, np.inf, -np.inf, np.nan])
ARRAYS = {
    "a": GENERATOR.normal(size=(5, 6)),
    "b": GENERATOR.normal(size=(6, 4)).astype(np.float32),
    "t": GENERATOR.normal(size=(3, 4, 6)),
    "v": GENERATOR.normal(size=6),
    "h": GENERATOR.normal(size=6).astype(np.float16),
    "z": GENERATOR.normal(size=6) + 1j * GENERATOR.normal(size=6),
    "i": np.int32([-(2**31), -7, -1, 0, 3, 40]),
    "u": np.uint8([0, 1, 7, 100, 200, 255]),
    "w": np.uint64([0, 1, 3, 2**63, 2**64 - 1, 40]),
    "k": np.array([3, 0, -1, 2, 2, 4]),
    "m": np.array([True, False, True, True, False, False]),
    "x": ODD[:, None].copy(),
    "y": ODD,
    "s": 0.25,
}
GROUPS = {
    "promotion": """
        b * 2.5; b * s; b * np.float64(2); u + 1; u + i; u * s; i / 2; m + m; m * 3; h * 2 + 1; h + u
        z * b[:, 0]; b * (s + 1); b * (s > 0); b * np.sqrt(s); b * 1j; w + i; u < -1; u != 300; w > i; i <= w
        -u; ~u; ~m; np.sqrt(u); np.add(u, u, dtype=np.int16); np.where(m, b.T, 0); np.where(m, 1, s)
        u.astype(np.int8); w.astype(float); (v * 9).astype(np.int16); i.astype(bool); z.astype(np.complex64)
        v.astype(np.float16); v.view(np.int64)
    """,
    "integers": """
        i[:, None] // i; i[:, None] % i; np.fmod(i[:, None], i); u[:, None] // u; u[:, None] % u; i // 4
        i % 4; divmod(i, -3); i << u[:, None].astype(np.int32); i >> k % 70; u >> u[:, None]; i ** 3
        2 ** (k + 1); abs(i); np.sign(i); np.sign(u); np.maximum(u, 90); np.clip(u, -5, 150); w // 3
        np.bitwise_count(i); i & 5 | k ^ 2; np.logical_and(i, v); np.logical_not(u); np.round(i, -1)
        m < m[::-1]
    """,
    "special_floats": """
        x // y; x % y; np.fmod(x, y); x ** y; x ** 2; y ** 0.5; y ** -1; np.maximum(x, y); np.fmin(x, y)
        x < y; x != y; np.hypot(x, y); np.logaddexp(x, y); np.arctan2(x, y); np.copysign(x, y)
        np.heaviside(x, y); np.sign(y); np.signbit(y); np.isnan(y); np.isinf(y); np.isfinite(y); np.rint(y)
        np.floor(y); np.modf(y); np.nan_to_num(y); np.isclose(x, y); np.clip(y, -1, 1); y.max(); np.nanmax(y)
        y.argmax(); (x * y).argmin(0); np.nansum(y[:7]); np.nanmean(np.where(a > 0, a, np.nan), 1)
        np.signbit(x % y)[:7, 2:7]
    """,
    "transcendental": """
        np.exp(v); np.expm1(v); np.log(abs(v)); np.log1p(v * v); np.sin(b); np.tan(v); np.tanh(b)
        np.arcsinh(v); np.arccos(v / 9); np.cbrt(v); np.exp2(h); np.deg2rad(v); np.sinc(v); np.round(v, 2)
        np.exp(z); np.log(z); np.sqrt(z); z / z[::-1]; z ** 2; z ** v; abs(z); z.conj(); z.real; z.imag
        np.angle(z); z == z[2]; np.sin(z); np.cosh(z); np.polyval([1, -2, 3], v)
    """,
    "reductions": """
        a.sum(); np.mean([v, i], 0); v[0].argmax(0); t.sum((0, 2), keepdims=True); u.sum(); m.sum()
        i.prod(dtype=np.int8); h.sum(); z.sum(); a.max(0); u.min(); m.any(); (a > -1).all(1); t.mean(-1)
        i.mean(); a.var(0, ddof=1); z.std(); np.ptp(a, 1); a.argmax(); t.argmin(1, keepdims=True); w.argmax()
        m.argmin(); a.sum(1, where=m); a.max(1, initial=0.5); a.cumsum(1); np.cumprod(v); u.cumsum()
        np.maximum.accumulate(a); np.count_nonzero(i); np.average(a, 1, v * v); np.linalg.norm(a)
        np.linalg.norm(a, 1); np.linalg.norm(z, np.inf); np.linalg.norm(t, axis=1); a[:0].sum(0)
        np.bitwise_xor.reduce(u); np.cov(a); np.corrcoef(a); np.allclose(a, a + 1e-12); np.trace(a, 1)
    """,
    "products": """
        a @ b; a @ v; v @ b; v @ v; t @ b; a.T @ a; a[::-1] @ b[:, ::2]; np.dot(t, b); np.dot(a, 2)
        np.outer(v, i); np.inner(a, t); np.tensordot(t, b, ([2, 1], [0, 1])); np.vdot(z, z); np.vecdot(a, v)
        u @ u; m @ m; h @ h; np.einsum("ij,jk->ki", a, b); np.einsum("...j,j", t, v)
        np.einsum("ii", a[:, :5]); np.einsum("ijk->kj", t); np.einsum("ij,jk,lkm->im", a, b, t)
        np.einsum(a, [0, 1], v, [1], [0]); np.kron(a[:2], b[:2]); a[:1] @ b; np.cross(a[:, :3], v[3:])
        np.linalg.matrix_power(b[:4], 3); np.subtract.outer(v, i); np.ones((2, 5)) @ a
    """,
    "shapes": """
        a[1:, ::-2]; a[None, ..., -1]; t[1, 2, 3]; a[4:1:-1, None]; a[3:2]; a.T; t.transpose(2, 0, 1); t.mT
        np.moveaxis(t, 0, -1); a.reshape(3, 10); t.reshape(12, 2, -1); a.T.ravel(); a.reshape(6, 5, order="F")
        a[:1].squeeze(); np.expand_dims(v, (0, 2)); np.flip(t, (0, 2)); np.rot90(a); a.diagonal(-1)
        np.split(a, 3, 1); np.broadcast_to(v, (2, 6))
        np.lib.stride_tricks.sliding_window_view(a, (2, 3)).sum((2, 3)); np.tril(a, 1); np.triu(t)
        np.diag(v, -1); np.atleast_3d(v); a.flatten(); np.array_split(v, 4); np.swapaxes(t, 0, 1)
    """,
    "joining": """
        np.concatenate([a, b.T]); np.concatenate([a, v], None); np.stack([v, i], 1); np.hstack([v, 1.0])
        np.vstack([a, v]); np.column_stack([b, v]); np.block([[a, a], [v, v]]); np.array([[s, 1], [v[0], 2]])
        np.roll(a, 2, 0); np.roll(a, (-1, 8), (0, 1)); np.roll(a, 7); np.tile(v, (2, 2)); np.repeat(a, 2, 1)
        np.repeat(v, [1, 0, 2, 1, 1, 3]); np.pad(a, ((1, 2), (0, 3))); np.pad(u, 2, constant_values=(7, 9))
        [np.pad(a, (2, 1), mode) for mode in ("edge", "wrap", "reflect", "symmetric", "mean")]
        np.pad(v, 9, "reflect")
    """,
    "calculus": """
        np.diff(a, 2); np.diff(v, prepend=0); np.gradient(a, 0.5); np.gradient(v, edge_order=2)
        np.trapezoid(a, v); [np.convolve(v, v[:4], mode) for mode in ("full", "same", "valid")]
        np.convolve([1, 2], v, "same"); np.correlate(z, z[:4], "same"); np.correlate(z[:2], z, "same")
        np.correlate(v[:3], v, "full")
    """,
    "lookups": """
        a[k]; a[:, k]; a[k, k]; a[k[:, None], k]; t[k % 3, :, k]; t[1, :, k]; t[:, [0, 2], ::2]; a[[4, -1, 0]]
        a[k[0]]; a[np.arange(5), k[:5]]; v[(np.arange(6) + 1) % 6]; np.take(a, k)
        np.take(a, i, 1, mode="wrap"); m[k]; z[k]; np.take_along_axis(a, a.argmax(1, keepdims=True), 1)
        np.bincount(k + 1, minlength=7); np.eye(5)[k]; np.bincount(k + 1, v, 6); np.choose(k % 2, [v, i])
        a[np.array([True, False, True, False, True])]
    """,
    "tables": """
        np.searchsorted(np.linspace(-1, 1, 9), y); np.searchsorted(np.linspace(-8, 8, 65), y, "right")
        np.isin(k, i); np.digitize(v, [1, 0, -1]); np.histogram(a, 4, (-1, 1))
        np.histogram(b, 3, density=True); np.interp(v, [-1, 0, 0.5], [3, 1, 2])
        np.select([v > 1, v > 0], [v, i], -1)
    """,
    "masks": """
        a[a > 0].sum(); a[m[:5]].mean(0); a[:, m].max(1); (v[m] * i[m]).sum(); np.sqrt(a[a > 0]).std()
        (a[m[:5]] - v).sum(1).min(); t[t[..., 0] > 0].sum(0); (v[m] > 0).any()
    """,
    "creation": """
        np.zeros((2, 3), int); np.ones_like(b); np.full((2, 6), v); np.full_like(u, 3); np.arange(7)
        np.eye(3, 4, 1); np.arange(1, 2, 0.3); np.arange(9, 0, -2, np.float32); np.linspace(0, s, 7)
        np.linspace(v, 2, 3, False); np.logspace(0, 2, 3); np.tri(3); np.meshgrid(v, np.arange(3))
        np.indices((2, 3)); np.mgrid[:2, 0:1:3j]; np.ogrid[:2, 1:4]
        np.fromfunction(lambda p, q: p * 3 + q, (2, 3)); np.arange(12).reshape(3, 4); np.zeros(0)
        np.asarray(v, np.float32); np.array([1, 2, 3]); np.array(s); np.uint8(3); a[np.ix_([0, 2], k)]
    """,
}


def expressions_of(group):
    return [each.strip() for line in GROUPS[group].strip().splitlines() for each in line.split(";")]


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_equals_numpy(group):
    check_expressions(expressions_of(group), **ARRAYS)
