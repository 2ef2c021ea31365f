import math

import numpy as np
import pytest

import meshdsl as md
from meshdsl.frontends.numpy.random import threefry
from tests.harness import TIME_LIMIT, mesh_of


def draws(seed):
    noise = md.loop(
        3, lambda t, last: md.random.uniform((seed, t), (33, 21), np.float32), np.zeros((33, 21), np.float32)
    )
    return noise, md.random.normal(seed, (33, 21)), md.random.integers((seed, -1), -3, 9, (33, 21), np.int8)


@pytest.mark.slow
@pytest.mark.parametrize(("axes", "dims"), [({"x": 3}, (None, "x")), ({"x": 2, "y": 2}, ("y", "x"))])
def test_ranks_make_numpys_bits_and_send_nothing(axes, dims):
    program, mesh = md.trace(draws, md.spec((), np.int64)), mesh_of(**axes)
    plan = md.plan(program, mesh, *(mesh.shard(each, *dims) for each in program.results))
    assert not plan.communication and not program.source.parameters
    for actual, expected in zip(plan.run(7, timeout=TIME_LIMIT), draws(7), strict=True):
        assert (actual.dtype, actual.tobytes()) == (expected.dtype, expected.tobytes())


def test_the_bits_are_threefrys():
    """The known answers of Random123."""
    ones, digits = np.uint32([2**32 - 1] * 2), np.uint32([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344])
    with np.errstate(over="ignore"):
        assert threefry(ones, ones) == (0x1CB996FC, 0xBB002BE7)
        assert threefry(digits[2:], digits[:2]) == (0xC4923A9C, 0x483DF7A0)


def test_they_follow_their_distributions():
    count = 200_000
    normal, uniform = np.sort(md.random.normal(0, count)), np.sort(md.random.uniform(1, count))
    for quantiles in ((1 + np.vectorize(math.erf)(normal / math.sqrt(2))) / 2, uniform):
        assert abs(quantiles - np.linspace(0, 1, count)).max() < 2 / math.sqrt(count)
    assert set(md.random.integers(2, -2, 3, 100)) == {-2, -1, 0, 1, 2}
    assert abs(np.corrcoef(md.random.normal((0, 1), count), md.random.normal((1, 0), count))[0, 1]) < 0.01
