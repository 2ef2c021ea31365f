"""Hold JAX's operations against JAX itself on two ranks, with NaN, infinities and extreme integers.

python -m tests.conformance.jax_ops [PATTERN]

PATTERN is a regular expression for the names of the cases to run, such as "lax.div float32".
"""

import re
import sys
import warnings
from collections import Counter
from functools import partial
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import meshdsl as md
from tests.harness import as_tuple, fast_links

CASES_IN_A_LAUNCH = 40
FLOATS = ["bfloat16", "float16", "float32", "float64"]
INTEGERS = ["int8", "int32", "int64", "uint8", "uint32", "uint64"]
TYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]

UNARY = {
    lax: """abs acos acosh asin asinh atan atanh bitwise_not cbrt ceil clz conj cos cosh erf erf_inv erfc exp
        exp2 expm1 floor imag is_finite lgamma digamma log log1p logistic neg population_count real round
        rsqrt sign sin sinh sqrt square tan tanh""",
    jnp: "angle frexp isinf isnan log10 log2 modf nan_to_num reciprocal rint signbit sinc trunc",
    jax.nn: "elu gelu hard_tanh log_sigmoid relu relu6 softplus",
}
BINARY = {
    lax: """add atan2 bitwise_and bitwise_xor div eq ge gt lt max min mul ne nextafter pow rem shift_left
        shift_right_arithmetic shift_right_logical sub""",
    jnp: "copysign floor_divide fmax heaviside hypot isclose logaddexp power remainder true_divide",
}
ALONG_ROWS = {
    jnp: """all argmax argmin argsort count_nonzero cumprod cumsum max mean median min nanargmax nanmax nansum
        prod ptp sort sum var""",
    lax: "cumlogsumexp cummax cummin",
    jax.nn: "logsumexp softmax",
}
WITH_INDICES = {
    "x[i]": lambda x, i: x[i],
    "take": lambda x, i: [jnp.take(x, i, mode=mode) for mode in ("clip", "wrap", "fill")],
    "gather": lambda x, i: lax.gather(
        x, i[:, None], lax.GatherDimensionNumbers((1,), (), (0,)), (3,), mode="clip"
    ),
    "dynamic_slice": lambda x, i: [lax.dynamic_slice(x, [i[at]], [3]) for at in (1, 5, -1, -2, -3)],
    "dynamic_update_slice": lambda x, i: [lax.dynamic_update_slice(x, x[:3], [i[at]]) for at in (1, -1, -2)],
    "scatter_max": lambda x, i: [x.at[i].max(2.5, mode=mode) for mode in ("drop", "clip")],
    "scatter_add": lambda x, i: lax.scatter_add(
        x, i[:, None], jnp.ones((len(i), 3), x.dtype), lax.ScatterDimensionNumbers((1,), (), (0,))
    ),
    "bincount": lambda x, i: jnp.bincount(i, length=4),
    "switch": lambda x, i: [lax.switch(i[at], [jnp.negative, jnp.abs, jnp.sign], x) for at in (1, -1, -2)],
    "roll": lambda x, i: jnp.roll(x, i[-1]),
}
WITH_ROWS = {
    "top_k": lambda x: lax.top_k(x, 3),
    "dot": lambda x: x[:, None, :2] @ x[:, 2:, None],
    "max_pool": lambda x: lax.reduce_window(
        ordered(x), np.array(-np.inf, x.dtype), lax.max, (1, 2), (1, 1), "SAME"
    ),
    "searchsorted": lambda x: jnp.searchsorted(jnp.sort(x[:, 0]), x[:, 1]),
    "unique": lambda x: jnp.unique(x, size=8),
    "clamp": lambda x: lax.clamp(*ordered(x).T[:3]),
    "integer_pow": lambda x: [x**3, x**0],
    "reduce_precision": lambda x: [lax.reduce_precision(x, *bits) for bits in ((5, 2), (8, 7), (4, 0))],
}

ON_MATRICES = {
    "cholesky": lambda x: [
        jnp.linalg.cholesky(x @ x.mT.conj() + shift * jnp.eye(4, dtype=x.dtype)) for shift in (1, -9)
    ],
    "solve_triangular": lambda x: lax.linalg.triangular_solve(x[0] + 9, x[1], left_side=True),
    "dot_narrower": lambda x: lax.dot(x[0], x[1], preferred_element_type=jnp.float16),
    "dot_algorithm": lambda x: lax.dot(x[0], x[1], precision="F64_F64_F64"),
    "empty": lambda x: [x[:0].sum(0), x[:, :0].mT @ x[:, :0], jnp.cumsum(x[:0], 0), x[:0].max(0, initial=1)],
    "dilated_window": lambda x: lax.reduce_window(
        x[0], np.array(0, x.dtype), lax.add, (2, 2), (1, 2), ((1, 2), (0, 1)), (2, 1), (1, 2)
    ),
    "window_start": lambda x: lax.reduce_window(x[0], np.array(1, x.dtype), lax.add, (2, 2), (1, 1), "SAME"),
    "reduce_start": lambda x: lax.reduce(x, np.array(1, x.dtype), lax.add, (1,)),
    "branch_in_reduce": lambda x: lax.reduce(
        x, np.array(0, x.dtype), lambda a, b: lax.cond(a > b, lambda: a, lambda: b), (1,)
    ),
    "pool_gradient": jax.grad(
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 1, 2), "SAME").sum()
    ),
    "wrapping_counter": lambda x: lax.while_loop(
        lambda s: s[0] < 127, lambda s: (s[0] + 5, s[1] + x), (np.int8(0), x)
    )[1],
}

CANCELLING = ("nn.gelu", "numpy.sinc", "lax.atan2 complex", "cholesky", "solve_triangular")
"""They subtract numbers near 1, so their errors are not relative to their results."""


def ordered(x):
    """Complex numbers with a NaN have no order."""
    return jnp.nan_to_num(x) if jnp.iscomplexobj(x) else x


def direction(y, x):
    """On the cut of the complex function, JAX gives π in one precision and -π in the other."""
    angle = lax.atan2(y, x)
    return jnp.where(angle.real < -3.14159, angle + 2 * np.pi, angle) if jnp.iscomplexobj(x) else angle


def extremes(type):
    dtype = jnp.dtype(type)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, *([-1, -2, -7] * (dtype.kind == "i"))]
        return np.array([*small, limits.max // 2 + 1, limits.min + 1, limits.min, limits.max], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1e-9, 0.75, -2.0, np.inf, np.nan]
        return np.array([complex(real, imaginary) for real in parts for imaginary in parts], dtype)
    limits = jnp.finfo(dtype)
    sizes = [0.0, 2.0**-12, 0.3, 0.5, 1, 2.5, 3, 40, 300, 2.0**31, 2.0**63, float(limits.max), np.inf]
    return np.array([*sizes, *(-each for each in sizes), np.nan]).astype(dtype)


def functions_in(table):
    for module, names in table.items():
        for name in names.split():
            yield f"{module.__name__.removeprefix('jax.')}.{name}", getattr(module, name)


def every_case():
    for type in TYPES:
        values = extremes(type)
        rows = np.random.default_rng(0).choice(values, (60, 4))
        for name, function in functions_in(UNARY):
            yield f"{name} {type}", function, [values]
        for name, function in functions_in(BINARY):
            pairs = [np.repeat(values, len(values)), np.tile(values, len(values))]
            yield f"{name} {type}", direction if function is lax.atan2 else function, pairs
        for name, function in functions_in(ALONG_ROWS):
            yield f"{name} {type}", partial(function, axis=1), [rows]
        for name, function in WITH_ROWS.items():
            yield f"{name} {type}", function, [rows]
        for name, function in ON_MATRICES.items():
            yield (
                f"{name} {type}",
                function,
                [np.random.default_rng(0).integers(0, 4, (2, 4, 4)).astype(type)],
            )
        yield f"astype {type}", lambda x: [x.astype(each) for each in TYPES], [values]
        for name, function in WITH_INDICES.items() if type in INTEGERS else ():
            yield f"{name} {type}", function, [np.arange(-3, 7, dtype=np.float32), values]


def misses(actual, expected, floor):
    """Integers must be equal. Floats may differ by a few roundings of their size, or else of `floor`."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return np.ones(expected.shape, bool)
    if expected.dtype.kind in "iub":
        return actual != expected
    limits, is_complex = jnp.finfo(expected.dtype), expected.dtype.kind == "c"
    actual, expected = (each.astype(complex if is_complex else float) for each in (actual, expected))
    # XLA flushes subnormal numbers to zero.
    bound = (4 if limits.bits == 16 else 64) * float(limits.eps) * np.maximum(abs(expected), floor)
    is_near = abs(actual - expected) <= bound + float(limits.tiny)
    if is_complex:  # Which part of a result is infinite and which NaN is up to each library.
        return np.where(np.isfinite(expected), ~is_near, np.isfinite(actual))
    is_same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    is_near &= np.isfinite(expected) & (actual != expected)
    return ~(is_same | is_near | (np.isnan(actual) & np.isnan(expected)))


def outcomes(cases):
    """For each case with JAX's results: right, refused or wrong, its name, and why."""

    def together(*args):
        return [function(*own) for (_, function, _, _), own in zip(cases, args, strict=True)]

    args = [case[2] for case in cases]
    try:
        plan = md.plan(md.from_jax(together, *args), fast_links(2).mesh(x=2))
        results = iter(as_tuple(plan.run(*jax.tree.leaves(args), timeout=900)))
    except Exception as error:
        if len(cases) == 1:
            yield "refused" if isinstance(error, md.Error) else "wrong", cases[0][0], repr(error)[:300]
        for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]) if len(cases) > 1 else ():
            yield from outcomes(half)
        return
    for name, _, own, wanted in cases:
        faults = []
        for expected in wanted:
            actual = np.asarray(next(results))
            if (bad := misses(actual, expected, floor=name.startswith(CANCELLING))).any():
                given = [each[bad][:4].tolist() for each in own if each.shape[: bad.ndim] == bad.shape]
                faults.append(
                    f"{bad.sum()}: {actual[bad][:4].tolist()} for {expected[bad][:4].tolist()} at {given}"
                )
        yield "wrong" if faults else "right", name, "; ".join(faults)


def judged(pattern):
    """The cases that JAX itself can run, with its results."""
    for name, function, args in every_case():
        if re.search(pattern, name):
            try:
                results = jax.jit(function)(*args)
            except (TypeError, ValueError, NotImplementedError, OverflowError, jax.errors.JaxRuntimeError):
                continue
            yield name, function, args, [np.asarray(each) for each in jax.tree.leaves(results)]


def sweep(pattern):
    with jax.enable_x64(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        cases = judged(pattern)
        while batch := list(islice(cases, CASES_IN_A_LAUNCH)):
            yield from outcomes(batch)


if __name__ == "__main__":
    counts = Counter()
    for outcome, name, why in sweep(sys.argv[1] if sys.argv[1:] else ""):
        counts[outcome] += 1
        print(outcome, name, why, flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("right", "refused", "wrong")))
    sys.exit(bool(counts["wrong"]))
