import numpy as np
import pytest

from tests.harness import check, kinds, mesh_of, sizes, transfers
from tests.plans.programs import ADD

each_size = pytest.mark.parametrize("ranks", [2, 3, 10])


def shares(ranks):
    return [len(part) for part in np.array_split(range(100), ranks)]


@pytest.mark.slow
@each_size
def test_sharded_arguments_send_nothing(ranks):
    mesh = mesh_of(x=ranks)
    plan = check(ADD, mesh, *(mesh.shard(name, "x") for name in "ABC"))
    assert plan.communication == ()
    assert sizes(plan, "C") == list(plan.cost.flops) == shares(ranks)
    assert plan.cost.memory == tuple(3 * 4 * share for share in shares(ranks))
    assert "transform.structured.split" in plan.transform_ir


@each_size
def test_pinned_arguments_are_scattered_and_gathered(ranks):
    mesh = mesh_of(x=ranks)
    plan = check(ADD, mesh, *(mesh.pin(name, 0) for name in "ABC"), mesh.split("i", "x"))
    assert [step.tensor for step in plan.communication] == ["A", "B", "C"]
    parts = list(enumerate(shares(ranks)))[1:]
    expected = [(0, rank, 4 * size) for rank, size in parts] * 2 + [
        (rank, 0, 4 * size) for rank, size in parts
    ]
    assert sorted(transfer[:3] for transfer in transfers(plan)) == sorted(expected)
    assert sizes(plan, "C") == [100] + [0] * (ranks - 1)
    if ranks > 2:
        assert kinds(plan) == ["scatter", "scatter", "gather"]


def test_a_small_kernel_stays_with_its_pinned_arguments():
    mesh = mesh_of(x=3)
    plan = check(ADD, mesh, mesh.pin("A", 2))
    assert plan.communication == ()
    assert plan.cost.flops == (0, 0, 100)


def test_hand_cut_and_empty_shards():
    mesh = mesh_of(x=4)
    plan = check(ADD, mesh, mesh.shard("A", "x", sizes={0: [0, 93, 0, 7]}))
    assert sizes(plan, "B") == sizes(plan, "C") == [0, 93, 0, 7]
    assert plan.communication == ()
