"""The directive `cyclic=`, and the planner's own choice of cyclic layouts."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import meshdsl as md
from meshdsl.cli import main
from meshdsl.runtime.job_cache import stored_job, storing_job
from meshdsl.spmd.ir import Allocation
from meshdsl.spmd.steps import KernelStep
from meshdsl.spmd.verifier import verify
from meshdsl.support.passes import InvalidIR
from tests.cyclic import programs
from tests.harness import ROOT, fast_links, kinds, mesh_of
from tests.script.plans import edited, read_back

LARGE = md.spec((1200, 1200), "float64")


def doubling(shape=(10, 7)):
    def double(x):
        y = x * 2
        return y

    return md.trace(double, md.spec(shape, "float64"))


def speed_up(plan):
    return md.plan(plan.program, mesh_of(x=1)).cost.seconds / plan.cost.seconds


def test_blocks_go_round_robin_and_stay_where_they_are():
    mesh = mesh_of(x=2, y=2)
    plan = md.plan(doubling(), mesh, mesh.shard("x", "x", "y", cyclic={0: 3}))
    sharding = plan.sharding("y")
    assert (str(sharding), sharding.cyclic) == ("[10@x:cyclic(3), 7@y]", {0: 3})
    assert [(list(rows), columns) for rows, columns in sharding.boxes[1:3]] == [
        ([0, 1, 2, 6, 7, 8], range(4, 7)),
        ([3, 4, 5, 9], range(4)),
    ]
    assert not plan.communication and "d0@x:cyclic(3), d1@y" in plan.explain()
    assert md.plan(doubling(), mesh, mesh.shard("x", sharding)) == plan


def test_it_is_printed_saved_and_pickled(tmp_path):
    mesh = mesh_of(x=2, y=2)
    plan = md.plan(doubling(), mesh, mesh.shard("x", "y", "x", cyclic={0: 1, 1: 2}))
    exec(str(plan.directives), scope := {"md": md, "program": plan.program, "mesh": mesh})
    plan.save(tmp_path / "plan.json")
    for again in scope["plan"], md.Plan.load(tmp_path / "plan.json"), pickle.loads(pickle.dumps(plan)):
        assert again.sharding("y").cyclic == {0: 1, 1: 2} and again.cost == plan.cost
    assert plan != md.plan(doubling(), mesh, mesh.shard("x", "y", "x", cyclic={0: 2, 1: 2}))


def test_the_block_size_is_edited_in_the_script():
    mesh = mesh_of(x=2)
    plan = md.plan(doubling(), mesh, mesh.shard("x", "x", None, cyclic={0: 2}))
    assert read_back(plan, edited(plan.transform_ir, '["x", 2] ->', '["x", 3] ->')).sharding("y").cyclic == {
        0: 3
    }
    with pytest.raises(md.Error, match="a size from 1 to"):
        read_back(plan, edited(plan.transform_ir, '["x", 2] ->', '["x", 0] ->'))


def test_it_annotates_a_traced_array():
    mesh = mesh_of(x=3)
    program = md.trace(lambda x: mesh.shard(x, "x", cyclic={0: 2}) + 1, np.ones(9))
    assert md.plan(program, mesh).sharding("x").cyclic == {0: 2}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"cyclic": 4}, "by position"),
        ({"cyclic": {1: 4}}, "has no axis"),
        ({"cyclic": {0: 0}}, "from 1 to"),
        ({"cyclic": {0: 2.5}}, "from 1 to"),
        ({"cyclic": {0: 2}, "sizes": {0: [3, 7]}}, "Keep one"),
        ({"cyclic": {0: 2}, "reverse": [0]}, "Keep one"),
    ],
)
def test_mistakes_are_refused(keywords, message):
    with pytest.raises(md.Error, match=message):
        mesh_of(x=2).shard("x", "x", None, **keywords)


def test_other_notations_and_object_files_refuse_it(tmp_path):
    mesh = mesh_of(x=2)
    plan = md.plan(doubling(), mesh, mesh.shard("x", "x", None, cyclic={0: 2}))
    for export in "to_hlo", "to_shardy", "to_partition_spec", "to_dtensor":
        with pytest.raises(md.Error, match="without cyclic="):
            getattr(plan.sharding("x"), export)()
    with pytest.raises(md.Error, match='"x" is cyclic'):
        plan.emit_object(tmp_path)


@pytest.mark.parametrize(
    ("function", "message"),
    [(np.argmax, "order of its iterations"), (np.cumsum, "depend on each other"), (np.sort, "routine")],
)
def test_a_loop_whose_order_matters_is_not_dealt(function, message):
    mesh, program = mesh_of(x=2), md.trace(lambda x: function(x), md.spec((4000,), "float64"))
    kernel = next(
        each for each in program.kernels if len(each.loops) == 1 and each.loops[0].kind != "parallel"
    )
    with pytest.raises(md.Error, match=message):
        md.plan(program, mesh, mesh.distribute(kernel, "x", cyclic={0: 2}))


def test_products_reductions_and_shifted_updates_need_no_conversion():
    def update(A, B):
        A[3:] -= 1
        return A @ B, A.sum(axis=0)

    mesh = mesh_of(x=3)
    program = md.trace(update, np.ones((40, 6)), np.ones((6, 5)))
    plan = md.plan(program, mesh, mesh.shard("A", "x", None, cyclic={0: 2}))
    assert kinds(plan) == ["all_reduce"] and plan.sharding(program.results[0]).cyclic == {0: 2}


def test_the_verifier_finds_a_value_in_the_wrong_order():
    mesh = mesh_of(x=2)
    spmd = md.plan(doubling(), mesh, mesh.shard("x", "x", None, cyclic={0: 2}))._data.spmd
    ordinary = md.plan(doubling(), mesh, mesh.shard("x", "x", None))._data.spmd
    ((split, _),) = ((step.split, count) for step, count in ordinary.find(KernelStep))
    steps = [replace(x, split=split) if isinstance(x, KernelStep) else x for x in spmd.steps]
    with pytest.raises(InvalidIR, match="in another order than it has"):
        verify(replace(spmd, steps=steps))
    port = spmd.arguments[0]
    given = replace(port.given, storage=Allocation(ordinary.arguments[0].given.storage.boxes))
    with pytest.raises(InvalidIR, match="stored in another order"):
        verify(replace(spmd, arguments=[replace(port, given=given)]))


def test_the_tables_of_a_conversion_do_not_grow_with_the_blocks():
    def length(extent):
        shards = mesh.shard("x", "x", "y", cyclic={0: 1, 1: 2}), mesh.shard("y", "y", "x")
        return len(md.plan(doubling((extent, extent)), mesh, *shards).payload_ir)

    mesh = mesh_of(x=2, y=2)
    assert length(2**14) < 1.2 * length(2**4)


@pytest.mark.parametrize(
    ("program", "least"),
    [
        (lambda: md.trace(programs.lu, LARGE), 2.3),
        (lambda: md.trace(programs.pivoted_lu, LARGE, md.spec((1200,), "int64")), 1.6),
        (lambda: md.trace(programs.cholesky, LARGE), 2.7),
        (lambda: md.trace(programs.blocked_lu, LARGE, 64), 1.4),
        (lambda: md.Program.parse(programs.lower_cholesky(1200)), 2),
    ],
)
def test_the_planner_deals_shrinking_work(program, least):
    plan = md.plan(program(), mesh := mesh_of(x=4))
    dealt = (mesh.shard("A", *dims, cyclic={dims.index("x"): 8}) for dims in [("x", None), (None, "x")])
    in_place = min((md.plan(plan.program, mesh, each) for each in dealt), key=lambda x: x.cost.seconds)
    assert "@x:cyclic(8)" in plan.explain() and not plan.sharding("A").cyclic
    assert speed_up(in_place) > least and plan.cost.seconds < 1.1 * in_place.cost.seconds
    assert max(plan.cost.flops) < 1.15 * min(plan.cost.flops)


@pytest.mark.slow
def test_arguments_and_results_are_in_boxes_unless_a_directive_deals_them(tmp_path):
    def factors(B, flag):
        A = 2 * B
        programs.lu(A)
        return A, A + 1 if flag > 0 else A - 1

    mesh, program = fast_links(3).mesh(x=3), md.trace(factors, md.spec((40, 40), float), np.ones(()))
    boundary = program.args[0], *program.results
    for directives in [], [mesh.shard("B", md.AUTO, md.AUTO)]:
        plan = md.plan(program, mesh, *directives)
        assert "cyclic" in plan.explain()
        assert all(isinstance(x, range) for each in boundary for x in plan.sharding(each).boxes[0])
    assert read_back(plan, plan.transform_ir) == plan
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan
    dealt = md.plan(program, mesh, mesh.shard("B", "x", None, cyclic={0: 2}))
    assert all(dealt.sharding(each).cyclic == {0: 2} for each in boundary)


def test_each_step_costs_its_busiest_rank():
    mesh, program = fast_links(2).mesh(x=2), md.trace(programs.lu, md.spec((1200, 1200), "float64"))
    alone = md.plan(program, fast_links(1).mesh(x=1)).cost.seconds
    update = program.kernels[-1]
    # These rows give both ranks the same work in all, yet one of them always has more.
    balanced = md.plan(program, mesh, mesh.distribute(update, "x", None, points={0: [784]}))
    dealt = md.plan(program, mesh, mesh.distribute(update, "x", None, cyclic={0: 8}))
    assert max(balanced.cost.flops) < 1.1 * min(balanced.cost.flops)
    assert balanced.cost.seconds > 0.6 * alone > 0.52 * alone > dealt.cost.seconds


def test_work_that_stays_in_place_is_not_dealt():
    def triangle(A, x):
        for i in range(len(A)):
            A[i, :i] *= x[:i]

    plan = md.plan(md.trace(triangle, LARGE, md.spec((1200,), "float64")), mesh_of(x=4))
    assert plan.sharding("A").axes and "cyclic" not in plan.explain()


def test_the_command_takes_a_block_size(capsys):
    assert main(["explain", str(ROOT / "schedules/add.mlir"), "--shard", "A=x:4"]) == 0
    assert "@x:cyclic(4)]" in capsys.readouterr().out


def test_a_cached_job_keeps_its_order():
    mesh = mesh_of(x=2)
    job = md.plan(doubling(), mesh, mesh.shard("x", None, "x", cyclic={1: 2})).job
    assert storing_job("cyclic", [], job).spmd_ir
    assert [each.owned for each in stored_job("cyclic", []).buffers] == [each.owned for each in job.buffers]
