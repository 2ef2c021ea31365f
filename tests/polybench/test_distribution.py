import numpy as np
import pytest

import meshdsl as md
from tests.harness import busiest_share, check_plan, fast_links, mesh_of
from tests.polybench.definitions import DEFINITIONS
from tests.polybench.kernels import KERNELS, source


def prepared(name, n):
    args = KERNELS[name](n, np.random.default_rng(0))
    return md.Program.parse(source(name)).specialize(*args), args


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_is_right_with_no_directives(name):
    program, args = prepared(name, 17)
    check_plan(md.plan(program, fast_links(3).mesh(x=3)), DEFINITIONS[name], args)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_is_right_with_every_array_in_blocks(name):
    program, args = prepared(name, 9)
    mesh = mesh_of(x=2, y=2)
    arrays = [each for each in program.args if each.shape]
    blocks = [mesh.shard(each, *("x", "y", None)[: len(each.shape)]) for each in arrays]
    check_plan(md.plan(program, mesh, *blocks), DEFINITIONS[name], args)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_no_rank_does_more_than_half_the_work(name):
    program, _ = prepared(name, 30)
    assert busiest_share(md.plan(program, fast_links(3).mesh(x=3))) <= 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name, sizes", [("jacobi-1d", (500, 2000)), ("adi", (2, 1000))])
def test_is_shared_out_over_ordinary_links(name, sizes):
    """The one gains only with deep halos, and the other only because recurrences are slow."""
    program, _ = prepared(name, sizes)
    assert busiest_share(md.plan(program, mesh_of(x=2))) < 0.55
