"""Tensors and kernels on a part of the mesh."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import fast_links, kinds, mesh_of, transfers

FIRST, SECOND = {"part": 0}, {"part": 1}
SQUARE = md.spec((512, 512), "float32")


def two_products(a, b, v, w):
    h = a @ v
    g = b @ w
    return h, g


def with_split_sums(mesh, *parts):
    return [
        directive
        for (left, right, result), part in zip(["avh", "bwg"], parts, strict=True)
        for directive in (
            mesh.shard(left, None, "x", rank=part),
            mesh.shard(right, "x", None, rank=part),
            mesh.pin(result, part),
            mesh.distribute(result, None, None, "x", rank=part),
        )
    ]


def test_parts_work_and_communicate_side_by_side(tmp_path):
    program, mesh = md.trace(two_products, *[SQUARE] * 4), mesh_of(part=2, x=2)
    apart, together = (md.plan(program, mesh, *with_split_sums(mesh, FIRST, x)) for x in (SECOND, FIRST))
    assert kinds(apart) == ["all_reduce"] * 2
    assert all(each.source // 2 == each.target // 2 for each in transfers(apart))
    assert apart.cost.seconds == pytest.approx(together.cost.seconds / 2)
    assert apart.cost.waiting_seconds == 0
    assert "[512, 512@x] on part=1" in apart.explain() and "d2@x (reduction): on part=1" in apart.explain()

    apart.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == apart
    exec(str(apart.directives), scope := {"md": md, "program": program, "mesh": mesh})
    assert scope["plan"] == apart
    assert md.plan(program, mesh, mesh.shard("b", apart.sharding("b"))).sharding("b") == apart.sharding("b")


def test_a_dimension_left_to_the_planner_stays_within_its_part():
    mesh = mesh_of(part=2, x=2)
    plan = md.plan(
        md.trace(two_products, *[SQUARE] * 4), mesh, mesh.shard("a", md.AUTO, md.AUTO, rank=SECOND)
    )
    assert plan.sharding("a").ranks == (2, 3) and "part" not in plan.sharding("a").axes


@pytest.mark.slow
def test_kernels_of_each_kind_run_on_parts_with_uneven_and_empty_shards():
    def mix(t, u):
        mixed = np.roll(u, 1) + np.roll(u, -1)
        return mixed

    def chain(a, w, u, few):
        h = a @ w
        total = (h * 2).sum(axis=0)
        smooth = md.loop(3, mix, u)
        peak = few.max(axis=0)
        last = h[:, 0].argmax()
        row = md.loop(7, lambda k, h: h + h[k], h)
        return total + smooth[:5] + peak, smooth, last, row

    mesh, generator = fast_links(6).mesh(part=2, x=3), np.random.default_rng(0)
    directives = [
        mesh.shard("a", None, "x", rank=FIRST),
        mesh.distribute("h", None, None, "x", rank=FIRST),
        mesh.shard("h", "x", None, rank=SECOND),
        mesh.shard("row", "x", None, rank=SECOND),
        mesh.shard("u", "x", rank=SECOND),
        mesh.shard("smooth", "x", rank=SECOND),
        mesh.distribute("mixed", "x", rank=SECOND),
        mesh.shard("few", "x", None, rank=FIRST),
        mesh.distribute("peak", None, "x", rank=FIRST),
    ]
    args = map(generator.standard_normal, [(7, 8), (8, 5), 40, (2, 5)])
    plan = check_traced(chain, *args, mesh=mesh, directives=directives)
    assert "halo" in kinds(plan)
    assert md.plan(plan.program, mesh, mesh.from_transform(plan.transform_ir)) == plan


def largest(x):
    at = x.argmax()
    return at


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda mesh: mesh.pin("x", {"prat": 0}), 'no axis "prat"'),
        (lambda mesh: mesh.pin("x", {"part": 2}), "no position 2. Give one from 0 to 1"),
        (lambda mesh: mesh.pin("x", {}), "no part of the mesh"),
        (lambda mesh: mesh.shard("x", "x", rank=1), "no part of the mesh"),
        (lambda mesh: mesh.shard("x", "part", rank=FIRST), 'can\'t share anything along "part"'),
        (lambda mesh: mesh.distribute("at", "x", rank=0), "give its position"),
        (lambda mesh: mesh.distribute("at", "x", rank=FIRST), "only parallel loops and plain reductions"),
    ],
)
def test_refusals(make, message):
    mesh = mesh_of(part=2, x=2)
    with pytest.raises(md.Error, match=message):
        md.plan(md.trace(largest, md.spec((100,), "float32")), mesh, make(mesh))
