"""Users' algorithms in plans: they run on real ranks, and the plan keeps only their rounds."""

import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import meshdsl as md
from tests.collectives.own_algorithms import Given, Hub, TourRing, Wandering


def layer(x, w):
    y = x @ w
    return y


PROGRAM = md.trace(layer, md.spec((5, 12), "float64"), md.spec((12, 7), "float64"))
MESH = md.Topology.uniform(3).mesh(x=3)
SUMMING = [MESH.distribute("y", None, None, "x"), MESH.shard("x", None, "x"), MESH.shard("w", "x", None)]


def summed(*directives):
    return md.plan(PROGRAM, MESH, *SUMMING, MESH.shard("y", None, None), *directives)


def algorithms(plan):
    return {step.kind: step.algorithm for step in plan.communication}


def copies(plan, folder):
    """By each way in which a plan is data."""
    plan.save(folder / "plan.json")
    names = {"md": md, "program": plan.program, "mesh": plan.mesh}
    exec(str(plan.directives), names)
    return [md.Plan.load(folder / "plan.json"), pickle.loads(pickle.dumps(plan)), names["plan"]]


def test_a_plan_needs_no_class(tmp_path):
    @dataclass
    class Local(Hub):
        hub: int

    plan = summed(MESH.force(Local(1)))
    assert algorithms(plan) == {"all_reduce": "Local"} and "Local" in str(plan.explain())
    assert "ring" in [each.algorithm for each in plan.communication[0].alternatives]
    for each in copies(plan, tmp_path):
        assert each == plan and each.directives == plan.directives and each.cost.seconds == plan.cost.seconds
    assert json.loads((tmp_path / "plan.json").read_text())["version"] == 1
    assert plan != summed(MESH.force(Local(2)))


def test_fixed_rounds_make_the_same_plan(tmp_path):
    plan = summed(MESH.force(TourRing()))
    fixed = summed(MESH.force(plan.communication[0].exchange.fixed_rounds, "y"))
    assert [fixed, *copies(fixed, tmp_path)] == [plan] * 4


def test_later_changes_to_the_instance_reach_no_plan():
    hub = Hub(1)
    plan = summed(MESH.force(hub))
    hub.hub = 2
    assert plan.replanned() == plan == summed(MESH.force(Hub(1))) != summed(MESH.force(hub))


def test_replanning_runs_the_algorithm_again_but_a_record_fits_only_its_own_exchanges(tmp_path):
    plan, larger = summed(MESH.force(TourRing())), md.Topology.uniform(4).mesh(x=4)
    assert algorithms(plan.replanned(larger)) == {"all_reduce": "TourRing"}
    assert plan.on(MESH.topology.with_nodes(speed=2)).communication[0].algorithm == "TourRing"
    with pytest.raises(md.Error, match="Force the algorithm that it was recorded from"):
        copies(plan, tmp_path)[0].replanned(larger)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("[0, 1, 0, 0, 35, 1]", "[0, 1, 0, 0, 34, 1]", "the term of rank 1 is left out"),
        ("[0, 1, 0, 0, 35, 1]", "[0, 1, 9, 0, 35, 1]", "the mesh has 3 ranks"),
        ("[0, 1, 0, 0, 35, 1]", '[0, 1, "0", 0, 35, 1]', "are no table"),
        ('"Given"', '"ring"', "one of meshdsl's"),
        ('"tables"', '"code"', "is no algorithm"),
        ('"all_reduce:', '"reduce:', "applies to no exchange"),
    ],
)
def test_loading_checks_the_rounds_again(old, new, fault, tmp_path):
    every = range(35)
    star = Given([(1, 0, every, True), (2, 0, every, True)], [(0, 1, every), (0, 2, every)])
    summed(MESH.force(star)).save(path := tmp_path / "plan.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(md.Error, match=fault) as raised:
        md.Plan.load(path)
    assert raised.value.location.file == str(path)


def test_a_fault_names_the_tensor_and_the_directive():
    force = MESH.force(Given([(0, 1, range(35))]))
    with pytest.raises(md.Error, match='"Given" fails on the all_reduce of "y": in round 0') as raised:
        summed(force)
    assert raised.value.location == force.location


def test_a_directive_that_changes_nothing_is_refused():
    with pytest.raises(md.Error, match='applies to no exchange of the plan, which has reduce_scatter of "y"'):
        md.plan(PROGRAM, MESH, *SUMMING, MESH.shard("y", "x", None), MESH.force(TourRing()))
    with pytest.raises(md.Error, match="has no gather to force"):
        summed(MESH.force(Hub(), kind="gather"))


def test_directives_must_agree():
    assert summed(MESH.force(Hub()), MESH.force(Hub(), "y")) == summed(MESH.force(Hub()))
    for other in ("ring", Hub(1)):
        with pytest.raises(md.Error, match="Narrow one"):
            summed(MESH.force(Hub()), MESH.force(other))


def test_a_fault_in_a_rejected_candidate_is_none(tmp_path):
    offered = set()

    class OnlyCopies(md.Algorithm):
        def rounds(self, exchange):
            offered.add(exchange.kind)
            yield [(x.holders[0], rank, x.elements) for x in exchange.pieces for rank in x.receivers]

    node = {"compute": "50 GFLOP/s", "memory": "16 GiB"}
    mesh = md.Topology.ring(4, node=node, bandwidth="100 Gb/s", latency="2 us").mesh(x=4)
    program = md.trace(layer, *[md.spec((1024, 1024), "float32")] * 2)
    plan = md.plan(program, mesh, mesh.shard("x", None, "x"), mesh.force(OnlyCopies()))
    assert algorithms(plan) == {"all_to_all": "OnlyCopies"} and "all_reduce" in offered
    assert copies(plan, tmp_path) == [plan] * 3


def statistics(x, y):
    return x.sum(0), y.sum(0), (x * y).sum(0)[:2] + x.max(0)[:2], x[:, :1].sum()


def test_only_what_it_declines_is_combined(tmp_path):
    class Longer(TourRing):
        def applies(self, exchange):
            return exchange.reduces and exchange.nbytes >= 64

    program = md.trace(statistics, md.spec((300, 8), "float64"), md.spec((300, 8), "float32"))
    whole = [MESH.shard(each, *[None] * len(each.shape)) for each in program.results]
    rows = [MESH.shard(name, "x", None) for name in "xy"]
    plan = md.plan(program, MESH, *rows, *whole, MESH.force(Longer()))
    names = [step.algorithm for step in plan.communication]
    assert 0 < names.count("Longer") < len(names)
    assert copies(plan, tmp_path) == [plan] * 3


def test_a_relay_needs_memory():
    mesh = md.Topology.uniform(4).mesh(x=4)
    program = md.trace(lambda x: x + 1, md.spec((1000,), "float64"))
    ends = [mesh.pin("x", 0), mesh.pin(program.results[0], 1)]
    near, far = (md.plan(program, mesh, *ends, mesh.force(Hub(hub))).memory for hub in (0, 3))
    assert far.nbytes[:, 3].max() - near.nbytes[:, 3].max() == 8000


def smoothed(x, w):
    y = x @ w
    z = y[2:] + y[:-2]
    return y, z, z.T * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "kind"), [(TourRing(), None), (Hub(3), "all_reduce"), (Wandering(1), None)]
)
def test_on_real_ranks(algorithm, kind, tmp_path):
    """The all-reduces are large enough to be cut into chunks and segments."""
    x, w = np.random.default_rng(0).integers(-9, 9, (2, 1201, 6)).astype(float)
    w = w[:601].T.copy()
    program, mesh = md.trace(smoothed, x, w), md.Topology.uniform(4).mesh(a=2, b=2)
    directives = [
        mesh.distribute("y", "a", None, "b"),
        mesh.shard("x", None, ("a", "b")),
        mesh.shard("y", "a", None),
        mesh.shard("z", "a", None),
        mesh.pin(program.results[2], 1),
    ]
    plan = md.plan(program, mesh, *directives, mesh.force(algorithm, kind=kind))
    assert algorithms(plan)["all_reduce"] == type(algorithm).__name__
    loaded, *_ = copies(plan, tmp_path)
    assert loaded == plan
    for found, expected in zip(loaded.run(x, w), smoothed(x, w), strict=True):
        np.testing.assert_array_equal(found, expected)
