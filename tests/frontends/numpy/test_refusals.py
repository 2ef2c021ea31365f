"""What can't be traced is refused by name and line."""

import math
import queue
import re
import sys

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, mesh_of

OUTSIDE, GENERATOR, MESH = np.zeros(4), np.random.default_rng(0), mesh_of(x=2)
REFUSED = [
    ("np.linalg.eig can't", lambda v: np.linalg.eig(np.diag(v))),
    ("np.linalg.svd fails: it takes matrices", lambda v: np.linalg.svd(v)),
    ("np.linalg.solve fails: right-hand sides", lambda v: np.linalg.solve(np.diag(v), v[1:])),
    ("np.linalg.eigh fails: UPLO", lambda v: np.linalg.eigh(np.diag(v), 1)),
    ("tol or rtol", lambda v: np.linalg.matrix_rank(np.diag(v), 1, rtol=1)),
    ("np.linalg.qr of a selection", lambda v: np.linalg.qr(np.diag(v)[v > 0])),
    ("rows that one mask selects", lambda v: np.linalg.lstsq(np.diag(v), v[v > 0])),
    ("step cannot be zero", lambda v: np.diag(v).flat[::0]),
    ("np.quantile fails: Quantiles must be", lambda v: np.quantile(v, 2)),
    ("kth is out of bounds", lambda v: v.argpartition(99)),
    ("ndarray.tobytes can't", lambda v: v.tobytes()),
    ("np.sort fails: sort kind", lambda v: np.sort(v, kind="bubble")),
    ("np.fft.fft fails: Invalid norm", lambda v: np.fft.fft(v, norm="half")),
    ("np.fft.irfft fails: Invalid number", lambda v: np.fft.irfft(v[:1])),
    ("np.linalg.cholesky fails: it takes square", lambda v: np.linalg.cholesky(v[None])),
    ("size depends on data", lambda v: np.roll(v.nonzero()[0], 1)),
    ("np.gcd of int64 can't", lambda v: np.gcd(v.astype(int), 2)),
    ("np.pad with end_values=", lambda v: np.pad(v, 1, "linear_ramp", end_values=2)),
    ("is no single number", lambda v: v if v > 0 else -v),
    ("branches on data", lambda v: sorted(v)),
    ("as a Python number", lambda v: math.gamma(v[0])),
    ("np.add fails: shape mismatch", lambda v: v + v[1:]),
    ("np.matmul fails: the shapes (4,) and (3,)", lambda v: v @ v[1:]),
    ("out of bounds", lambda v: v[4]),
    ("Cannot cast ufunc 'add' output", lambda v: v.astype(int).__iadd__(0.5)),
    ("300 out of bounds for uint8", lambda v: v.astype(np.uint8) + 300),
    ("Pass it as an argument", lambda v: OUTSIDE.__iadd__(v)),
    ("Pass it as an argument", lambda v: OUTSIDE.__setitem__(..., v)),
    ("Pass it as an argument", lambda v: md.loop(2, lambda i, u: u.__iadd__(v), OUTSIDE)),
    ("assigning to ndarray.shape", lambda v: setattr(v, "shape", (2, 2))),
    ("elements overlap", lambda v: np.broadcast_to(v, (2, 4)).fill(0)),
    ("size depends on data", lambda v: np.reshape(v[v > 0], (2, -1))),
    ("a different mask", lambda v: (v[v > 0] + v[v < 0]).sum()),
    ("minlength=", lambda v: np.bincount(v.argmax(keepdims=True))),
    ("needs a fixed shape", lambda v: md.loop(3, lambda i, total: total + np.sort(v[:i]).sum(), 0.0)),
    ("needs a fixed shape", lambda v: np.outer(v[: v.argmax()], v[: v.argmax()])),
    ('"u" enters the loop as float64[4]', lambda v: md.loop(3, lambda i, u: u[1:], v)),
    ("Return a state like the first", lambda v: md.loop(3, lambda i, u: (u, u), v)),
    ("has no state", lambda v: md.loop(3, lambda i: v + 1)),
    ('changes "GENERATOR"', lambda v: md.loop(3, lambda i, u: u + GENERATOR.random(4), v)),
    ('changes "rows"', lambda v: (lambda rows: md.loop(3, lambda i: rows.append(v + i)))([])),
    ("the condition has the shape (4,)", lambda v: md.while_loop(lambda u: u > 0, lambda u: u - 1, v)),
    ("must give a pair", lambda v: md.scan(lambda total, x: total + x, 0.0, v)),
    ("is no key", lambda v: md.random.normal(0.5, 4)),
    ("has 1 dimensions, but shard() was given 2", lambda v: MESH.shard(v, "x", None)),
    ("returns nothing", lambda v: None),
]


@pytest.mark.parametrize(("words", "function"), REFUSED, ids=[words for words, _ in REFUSED])
def test_it_names_the_call_and_its_line(words, function):
    with pytest.raises(md.Error, match=re.escape(words)) as caught:
        md.trace(function, np.ones(4))
    assert str(caught.value.location) == f"{__file__}:{function.__code__.co_firstlineno}"
    assert np is sys.modules["numpy"] and type(OUTSIDE) is np.ndarray and not OUTSIDE.any()


@pytest.mark.parametrize(
    ("words", "args"),
    [
        ("takes a function", (np.ones(2),)),
        ("can't call this with 0 arguments", (lambda v: v,)),
        ('"v" was given a str', (lambda v: v, "text")),
        ("no type of number", (lambda v: v, np.array(["text"]))),
    ],
)
def test_bad_arguments(words, args):
    with pytest.raises(md.Error, match=words):
        md.trace(*args)


def test_an_array_does_not_outlive_its_trace():
    hidden = queue.SimpleQueue()
    md.trace(lambda v: hidden.put(v) or v, np.ones(2))
    kept = hidden.get()
    with pytest.raises(md.Error, match="trace that has ended"):
        kept + 1
    with pytest.raises(md.Error, match="in another trace"):
        md.trace(lambda v: v + kept, np.ones(2))


def test_a_run_stops_at_values_that_the_program_cannot_take():
    def function(v, keys, count, scale):
        return v[keys] * count * math.gamma(scale)

    v, keys = np.arange(3.0), np.array([0, -3])
    plan = md.plan(md.trace(function, v, keys, 2, 4.0), MESH)
    for words, args in [
        ('specialised for "count"', (keys, 3, 4.0)),
        ('traced for "scale" = 4.0', (keys, 2, 9.0)),
        (r"test_refusals.py:\d+: an index is out of bounds", (keys + 3, 2, 4.0)),
    ]:
        with pytest.raises(md.Error, match=words):
            plan.run(v, *args, timeout=TIME_LIMIT)


def test_an_updated_argument_is_not_also_read_through_a_closure():
    outer = np.arange(4.0)

    def function(v):
        v += 1
        return v[1:] * outer[1:]

    md.trace(function, outer.copy())
    with pytest.raises(md.Error, match='updates "v", and also reads its memory'):
        md.trace(function, outer)
