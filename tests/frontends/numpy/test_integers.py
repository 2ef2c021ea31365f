"""A loop's index is a Python integer: a run gives Python's result, or stops."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, mesh_of

MESH = mesh_of(x=1)
BYTES = np.zeros(1, np.uint8)
TERMS = [
    # Each with the most iterations that fit.
    (lambda i: 1 / 2**i, 63, "outgrows 64 bits"),
    (lambda i: (-2) ** i * 1.0, 64, "outgrows 64 bits"),
    (lambda i: (3 << i) * 1.0, 62, "outgrows 64 bits"),
    (lambda i: i * i * 2**58 * 1.0, 6, "outgrows 64 bits"),
    (lambda i: (2**63 - 4 + i) % 7, 4, "outgrows 64 bits"),
    (lambda i: abs(-(2**63) + 3 - i) % 7, 3, "outgrows 64 bits"),
    (lambda i: 12 // (5 - i), 5, "divided by zero"),
    (lambda i: 64 >> (5 - i), 6, "negative count"),
    (lambda i: (4 - i) ** 0.5, 5, "is complex"),
    (lambda i: (np.zeros_like(BYTES) + i)[0], 256, "out of bounds for uint8"),
]


def sums(counts):
    return tuple(
        md.loop(counts[at], lambda i, total, term=term: total + term(i), np.float64(0))
        for at, (term, _, _) in enumerate(TERMS)
    )


@pytest.mark.slow
def test_up_to_the_limit_it_is_right_and_beyond_it_stops():
    counts = np.array([most for _, most, _ in TERMS])
    plan = md.plan(md.trace(sums, counts), MESH)
    np.testing.assert_allclose(plan.run(counts, timeout=TIME_LIMIT), sums(counts), rtol=1e-15)
    for at, (term, _, words) in enumerate(TERMS):
        with pytest.raises(md.Error, match=f":{term.__code__.co_firstlineno}: .*{words}"):
            plan.run(counts + (np.arange(len(TERMS)) == at), timeout=TIME_LIMIT)


def test_a_python_integer_in_the_state_is_checked():
    plan = md.plan(md.trace(lambda n: md.loop(n, lambda i, f: f * (i + 1), 1), md.spec((), "int64")), MESH)
    assert plan.run(20, timeout=TIME_LIMIT) == 2432902008176640000
    with pytest.raises(md.Error, match="outgrows 64 bits"):
        plan.run(21, timeout=TIME_LIMIT)


def test_what_surely_fits_is_not_checked():
    def function(u, big):
        def body(i, u):
            whole = (i * i + 2**i + (1 << i) - 7 * i) // (i + 1) % 5
            return u + whole + md.random.bits((i - 3, 1)) % 2 + (big > i - 5) + 2.0 ** (9 * i)

        return md.loop(40, body, u)

    assert "outgrows" not in check_traced(function, np.zeros(3), np.arange(3, dtype=np.uint64)).payload_ir
