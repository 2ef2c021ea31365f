import random

import numpy as np
import pytest

import meshdsl as md
from tests.harness import check, mesh_of, transfers
from tests.plans.programs import negation

SHAPE = (7, 5, 6)


def random_directive(generator, mesh, tensor):
    if generator.random() < 0.15:
        return mesh.pin(tensor, generator.randrange(mesh.size))
    dims = [[] for _ in range(len(SHAPE) + 1)]
    for axis in generator.sample(list(mesh.axes), len(mesh.axes)):
        generator.choice(dims).append(axis)
    sizes = {
        dim: np.diff([0, *sorted(generator.choices(range(extent + 1), k=mesh.extent(axes) - 1)), extent])
        for dim, (axes, extent) in enumerate(zip(dims, SHAPE, strict=False))
        if axes and generator.random() < 0.5
    }
    return mesh.shard(tensor, *dims[:-1], sizes=sizes)


def elements(box):
    mask = np.zeros(SHAPE, bool)
    mask[np.ix_(*box)] = True
    return mask


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_each_rank_receives_exactly_what_it_lacks(seed):
    generator = random.Random(seed)
    mesh = mesh_of(**generator.choice([{"x": 3}, {"x": 2, "y": 2}, {"x": 2, "y": 2, "z": 2}]))
    directives = [random_directive(generator, mesh, tensor) for tensor in "xy"]
    values = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)
    plan = check(negation(*SHAPE), mesh, *directives, args=[values], reference=np.negative)

    received = [
        sum(each.nbytes for each in transfers(plan) if each.target == rank) for rank in range(mesh.size)
    ]
    boxes = zip(plan.sharding("x").boxes, plan.sharding("y").boxes, strict=True)
    assert received == [4 * (elements(wanted) & ~elements(had)).sum() for had, wanted in boxes]


def test_an_argument_that_is_returned_twice_can_have_three_shardings():
    kind, mesh = "tensor<6x4xf32>", mesh_of(x=2)
    text = f"func.func @f(%a: {kind}) -> ({kind}, {kind}) {{ return %a, %a : {kind}, {kind} }}"
    first, second = md.Program.parse(text).results
    directives = [mesh.shard("a", "x", None), mesh.shard(first, None, "x"), mesh.pin(second, 1)]
    plan = check(text, mesh, *directives)
    assert [str(plan.sharding(each)) for each in (first, second)] == ["[6, 4@x]", "[6, 4] on rank 1"]
    assert md.plan(plan.program, mesh, *plan.directives).cost == plan.cost
