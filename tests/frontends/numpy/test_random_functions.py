"""Random NumPy functions under random shardings, against NumPy.

MESHDSL_SEEDS=100:900 tries other seeds.
"""

import math
import random

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.frontends.numpy.random_numpy import RandomNumpy
from tests.harness import fast_links
from tests.programs.test_random import MESHES, SEEDS, random_sharding
from tests.tensor.functions import assert_reads_back


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_equals_numpy(seed):
    rng = random.Random(seed)
    written, axes = RandomNumpy(rng), rng.choice(MESHES)
    mesh = fast_links(math.prod(axes.values())).mesh(**axes)
    directives = [random_sharding(rng, mesh, name, each.shape) for name, each in written.args.items()]
    print(
        written.text, {name: (each.shape, each.dtype) for name, each in written.args.items()}, mesh, sep="\n"
    )
    exec(written.text, scope := {"np": np, "md": md})
    plan = check_traced(
        scope["function"], *written.args.values(), mesh=mesh, directives=directives[: rng.randint(1, 3)]
    )
    assert_reads_back(plan.program)
