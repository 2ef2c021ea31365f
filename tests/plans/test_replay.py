import json
import runpy

import numpy as np
import pytest

import meshdsl as md
from meshdsl.frontends.mlir.source import Source
from tests.harness import ROOT, arguments, check_plan, fast_links, mesh_of
from tests.plans.generated import layers, training_step
from tests.plans.programs import mlp, numpy_mlp, product
from tests.plans.test_capacities import FAST, SLOW, cluster
from tests.polybench.kernels import KERNELS, source


def polybench(name):
    program = md.Program.parse(source(name)).specialize(*KERNELS[name](13, np.random.default_rng(0)))
    return md.plan(program, fast_links(4).mesh(x=2, y=2))


def at_one_use():
    mesh = mesh_of(x=2)
    return md.plan(
        mlp(),
        mesh,
        mesh.shard("active", "x", None),
        mesh.shard("active", None, "x", at="y"),
        mesh.shard("w1", md.AUTO, md.AUTO, at="h"),
        mesh.shard("x", md.AUTO, None, at="h"),
        mesh.force("ring"),
    )


PLANS = {
    **{
        path.stem: lambda path=path: runpy.run_path(str(path))["plan"]
        for path in sorted((ROOT / "schedules").glob("*.py"))
    },
    **{
        name: lambda name=name: polybench(name)
        for name in ("adi", "deriche", "durbin", "gramschmidt", "syrk")
    },
    "at one use": at_one_use,
    "training": lambda: md.plan(
        md.Program.parse(training_step(24, [6, 10, 7])), fast_links(4).mesh(x=2, y=2)
    ),
    "short of memory": lambda: md.plan(
        md.Program.parse(layers(64, [128] * 6)), cluster(*[{"memory": "260 kB"}] * 3).mesh(x=3)
    ),
    "unequal": lambda: md.plan(
        md.Program.parse(product(90, 30, 30)), cluster(FAST | {"memory": "16 kB"}, SLOW).mesh(x=2)
    ),
}


def summary(plan):
    return plan.cost, plan.payload_ir, plan.transform_ir


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
def test_directives_script_and_file_all_make_the_same_plan(name, tmp_path):
    plan = PLANS[name]()
    assert summary(md.plan(plan.program, plan.mesh, *plan.directives)) == summary(plan)
    variables = {"md": md, "program": plan.program, "mesh": plan.mesh}
    exec(str(plan.directives), variables)
    assert variables["plan"].directives == plan.directives
    read_back = md.plan(plan.program, plan.mesh, plan.mesh.from_transform(plan.transform_ir))
    assert (read_back, summary(read_back)) == (plan, summary(plan))
    plan.save(tmp_path / "plan.json")
    assert summary(md.Plan.load(tmp_path / "plan.json")) == summary(plan)


def test_directives_hold_on_a_topology_that_would_be_planned_otherwise():
    program = md.Program.parse(training_step(24, [6, 10, 7]))
    plan, slow_links = md.plan(program, fast_links(4).mesh(x=4)), mesh_of(x=4)
    assert md.plan(program, slow_links).cost.flops != plan.cost.flops
    assert md.plan(program, slow_links, *plan.directives).cost.flops == plan.cost.flops


@pytest.fixture
def saved(tmp_path):
    mesh = mesh_of(x=3)
    md.plan(mlp(), mesh, mesh.shard("w1", None, "x")).save(tmp_path / "plan.json")
    return tmp_path / "plan.json"


def test_a_loaded_plan_runs(saved):
    plan = md.Plan.load(saved)
    check_plan(plan, numpy_mlp, arguments(plan.program))


def test_a_plan_of_version_1_opens():
    plan = md.Plan.load(ROOT / "tests/plans/version_1.json")
    assert str(plan.sharding("h")) == "[255@data, 1023@model]"
    assert [step.kind for step in plan.communication] == ["all_reduce"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"format": "other"}, "no saved plan"),
        ({"directives": [["__init__", [], {}]]}, "no directive"),
        ({"directives": [["shard"]]}, "no saved plan"),
        ({"arguments": []}, "no saved plan"),
        ({"slots": [0, 0, 1]}, "3 different numbers"),
    ],
)
def test_a_damaged_file_is_refused(saved, change, message):
    saved.write_text(json.dumps(json.loads(saved.read_text()) | change))
    with pytest.raises(md.Error, match=message):
        md.Plan.load(saved)


def test_a_file_that_is_cut_short_is_refused_with_the_line(saved):
    saved.write_text(saved.read_text()[:200])
    with pytest.raises(md.Error, match=r"plan\.json:\d+: this is no saved plan"):
        md.Plan.load(saved)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_text()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(md.Error, match="No space left"):
        md.plan(mlp(), mesh_of(x=2)).save(saved)
    assert [(path.name, path.read_text()) for path in saved.parent.iterdir()] == [(saved.name, before)]


def test_weights_stay_in_the_program_s_file(tmp_path):
    weights, type = np.arange(2**19, dtype=np.float32), f"tensor<{2**19}xf32>"
    text = f"""func.func @f() -> {type} {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : {type}
      return %w : {type}
    }}"""
    (tmp_path / "model.mlir").write_text(text)
    plan = md.plan(md.Program.load(tmp_path / "model.mlir"), mesh_of(x=2))
    plan.save(tmp_path / "plan.json")
    assert (tmp_path / "plan.json").stat().st_size < 2000
    check_plan(md.Plan.load(tmp_path / "plan.json"), lambda: weights, [])
    (tmp_path / "model.mlir").write_text(text + "\n")
    with pytest.raises(md.Error, match="has changed"):
        md.Plan.load(tmp_path / "plan.json")


def test_a_plan_on_another_topology_keeps_its_cuts_and_must_fit():
    plan = md.plan(md.Program.parse(product(90, 30, 30)), mesh_of(x=2))
    moved = plan.on(cluster(FAST, SLOW))
    assert md.plan(moved.program, moved.mesh, *moved.directives).cost == moved.cost
    with pytest.raises(md.Error, match="this plan doesn't fit in memory"):
        plan.on(cluster(FAST, {"memory": "1 kB"}))


def test_names_with_slashes_are_found_and_saved(tmp_path):
    text = """
    module attributes {meshdsl.located} {
      func.func @f(%arg0: tensor<6xf32> loc("%dense/kernel"("m.py":3:0))) -> tensor<6xf32> {
        %0 = arith.mulf %arg0, %arg0 : tensor<6xf32> loc("%layers/1"("m.py":4:0))
        return %0 : tensor<6xf32>
      }
    }"""
    program, mesh = md.Program(Source(text, "m.py")), md.Topology.uniform(2).mesh(x=2)
    plan = md.plan(program, mesh, mesh.shard("dense/kernel", "x"), mesh.pin("layers/1", 1))
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json").explain("layers/1").startswith("layers/1: f32[6] on rank 1")
