"""The kernels as plain NumPy loops are as right, and as well distributed, as their twins in MLIR."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import busiest_share, check_plan, fast_links
from tests.polybench.definitions import DEFINITIONS
from tests.polybench.kernels import KERNELS, in_python, source


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_is_right_and_shared_out_like_its_twin(name):
    args, mesh = KERNELS[name](30, np.random.default_rng(0)), fast_links(3).mesh(x=3)
    plan = check_plan(md.plan(md.trace(in_python(name), *args), mesh), DEFINITIONS[name], args)
    twin = md.plan(md.Program.parse(source(name)).specialize(*args), mesh)
    assert busiest_share(plan) <= busiest_share(twin) + 0.02
