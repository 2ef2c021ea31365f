"""Random programs under random directives, against the sequential program.

MESHDSL_SEEDS=100:900 tries other seeds.
"""

import math
import os
import random
import re

import pytest

import meshdsl as md
from meshdsl.graph.ir import Control, walk
from meshdsl.schedule.handles import find_kernels
from tests.harness import arguments, check_plan, fast_links
from tests.programs.random_nests import RandomNests
from tests.programs.random_steps import RandomSteps
from tests.programs.random_tensors import RandomTensors
from tests.sequential import run_sequential

SEEDS = range(*map(int, os.environ.get("MESHDSL_SEEDS", "0:10").split(":")))
MESHES = [{"x": 2}, {"x": 3}, {"x": 3}, {"x": 4}, {"x": 2, "y": 2}, {"x": 2, "y": 2}, {"x": 1, "y": 3}]


def random_sharding(rng, mesh, tensor, shape, at=None):
    dims = [[] for _ in shape]
    for axis in rng.sample(list(mesh.axes), len(mesh.axes)):
        if dims and rng.random() < 0.85:
            rng.choice(dims).append(axis)
    sizes, cyclic = {}, {}
    for dim, axes in enumerate(dims):
        if not axes:
            continue
        if (draw := rng.random()) > 0.7:
            cyclic[dim] = 1 + int(10 * (draw - 0.7))
        elif draw < 0.35:
            count = math.prod(mesh.axes[axis] for axis in axes)
            points = sorted(rng.randint(0, shape[dim]) for _ in range(count - 1))
            sizes[dim] = [b - a for a, b in zip([0, *points], [*points, shape[dim]], strict=True)]
    return mesh.shard(tensor, *(tuple(axes) or None for axes in dims), sizes=sizes, at=at, cyclic=cyclic)


def random_directives(rng, mesh, program, text):
    """Those that must be met, and those that may clash with the program or with each other."""
    sure, doubtful = [], []
    for tensor in program.args:
        if (choice := rng.random()) < 0.1:
            sure.append(mesh.pin(tensor, rng.randrange(mesh.size)))
        elif choice < 0.75:
            sure.append(random_sharding(rng, mesh, tensor, tensor.shape))
    # Much of a random program is dead, and directives about that would only be refused.
    description, live = program.description(), {kernel.name for kernel in program.kernels}
    for name, extents in re.findall(r"%(\w+) = .*tensor<((?:\d+x)+)\w+>$", text, re.MULTILINE):
        if rng.random() < (0.5 if name in live else 0.02):
            doubtful.append(random_sharding(rng, mesh, name, list(map(int, extents.split("x")[:-1]))))
    for kernel in program.kernels:
        if kernel.loops and rng.random() < 0.15:
            doubtful.append(mesh.split(rng.choice(kernel.loops), rng.choice(list(mesh.axes))))
        used = {
            each.tensor.name for part in find_kernels(description, kernel, None) for each in part.operands
        }
        if (operands := [each for each in program.args if each.name in used]) and rng.random() < 0.3:
            tensor = rng.choice(operands)
            doubtful.append(random_sharding(rng, mesh, tensor, tensor.shape, at=kernel))
    if rng.random() < 0.5:
        sure.append(mesh.overlap())
    if rng.random() < 0.15:
        sure.append(mesh.threads(2))
    steps = [step for step, _ in walk(description.graph.nodes) if isinstance(step, Control) and step.loop]
    if loops := [step.loop.name for step in steps if f".for %{step.loop.name} " in text]:
        doubtful.insert(0, mesh.deepen(loops[0], rng.randint(1, 3)))
    return sure, doubtful


def check_random_program(seed, writer, refusals):
    rng = random.Random(seed)
    text, axes = writer(rng).text, rng.choice(MESHES)
    program, mesh = md.Program.parse(text), fast_links(math.prod(axes.values())).mesh(**axes)
    directives, doubtful = random_directives(rng, mesh, program, text)
    print(text, mesh, *directives, *doubtful[:4], sep="\n")
    plan = refusals.plan(program, mesh, directives, doubtful[:4])
    print(plan.explain())
    check_plan(plan, lambda *args: run_sequential(text, *args), arguments(program, seed))


@pytest.mark.slow
@pytest.mark.parametrize("writer", [RandomTensors, RandomNests, RandomSteps])
@pytest.mark.parametrize("seed", SEEDS)
def test_equals_the_sequential_program(seed, writer, refusals):
    check_random_program(seed, writer, refusals)


def test_every_kernel_of_a_program_answers_to_its_handle():
    """A fill has the name of its memref, as the nests that write it do."""
    program = md.Program.parse(RandomNests(random.Random(6)).text)
    for kernel in program.kernels:
        assert program.kernel(f"{kernel.name}:{kernel.location.line}").location == kernel.location
