"""Scripts as directives: emitted, edited, and written by hand."""

import pickle
import re

import numpy as np
import pytest

import meshdsl as md
from meshdsl.cli import main
from meshdsl.mlir.tools import run_tool
from meshdsl.schedule.script.statements import VERBS
from tests.harness import ROOT, arguments, check_plan, kinds, mesh_of, sizes
from tests.plans.generated import layers
from tests.plans.programs import mlp, numpy_mlp
from tests.script.plans import PLANS, edited, line_of, main_sequence, perceptron, read_back
from tests.sequential import run_sequential

BY_HAND = """\
!op = !transform.any_op
!param = !transform.any_param
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op) {
    %open = transform.param.constant unit -> !param
    %columns = transform.param.constant dense<[0, 2, 6, 11]> : tensor<4xindex, "x"> -> !param
    %w1 = transform.structured.match attributes {meshdsl.tensor = "w1"} in %module : (!op) -> !op
    transform.include @shard_2d failures(propagate) (%w1, %open, %columns) : (!op, !param, !param) -> ()
    %sum = transform.structured.match attributes {meshdsl.all_reduce = "y"} in %module : (!op) -> !op
    %ring = transform.param.constant "ring" -> !param
    transform.include @exchange failures(propagate) (%sum, %ring, %open) : (!op, !param, !param) -> ()
    transform.yield
  }
}
"""
THREE = mesh_of(x=3)


@pytest.mark.parametrize("name", PLANS)
def test_an_emitted_script_gives_an_equal_plan_that_can_be_saved(name, tmp_path):
    plan = PLANS[name]()
    again = read_back(plan, plan.transform_ir)
    assert (again, again.transform_ir) == (plan, plan.transform_ir)
    again.save(tmp_path / "plan.json")
    exec(str(again.directives), variables := {"md": md, "program": plan.program, "mesh": plan.mesh})
    assert (
        md.Plan.load(tmp_path / "plan.json") == variables["plan"] == pickle.loads(pickle.dumps(again)) == plan
    )


def test_those_scripts_have_every_verb_and_timing():
    scripts = "".join(main_sequence(make().transform_ir) for make in PLANS.values())
    words = [
        *(f"@{verb}" for verb in VERBS),
        '"blocking"',
        '"overlapped"',
        '"overlapped_fully"',
        "meshdsl.use",
    ]
    assert [word for word in words if word not in scripts] == []


def test_the_perceptrons_schedule_fits_on_a_screen_and_states_each_cut_once(golden):
    schedule = main_sequence(perceptron().transform_ir)
    assert len(schedule.splitlines()) <= 50
    assert schedule.count("0, 4, 7") == 1
    golden("perceptron.mlir", schedule)


def test_a_long_program_comes_in_parts():
    plan = md.plan(md.Program.parse(layers(8, [6] * 40)), THREE, THREE.shard("x", "x", None))
    assert "meshdsl.part = 2" in plan.transform_ir
    assert "execute_region" not in plan.spmd_ir
    assert read_back(plan, plan.transform_ir) == plan


def test_an_edited_cut_and_algorithm_run():
    plan = perceptron()
    script = edited(edited(plan.transform_ir, "0, 6, 11", "0, 9, 11"), '"recursive_doubling"', '"tree"')
    changed = check_plan(read_back(plan, script), numpy_mlp, arguments(plan.program))
    assert sizes(changed, "w1", 1) == sizes(changed, "h", 1) == sizes(changed, "w2") == [9, 2, 9, 2]
    assert changed.communication[0].algorithm == "tree"
    assert changed.transform_ir == script


def test_an_edit_that_needs_other_exchanges_gets_them():
    plan = perceptron()
    changed = read_back(plan, edited(plan.transform_ir, "(%w1, %whole, %model)", "(%w1, %whole, %whole)"))
    assert kinds(changed) == ["all_reduce"]
    changed = read_back(
        plan, edited(plan.transform_ir, "(%active, %data, %model)", "(%active, %data, %whole)")
    )
    assert kinds(check_plan(changed, numpy_mlp, arguments(plan.program))) == ["all_gather", "all_reduce"]


def test_an_edited_depth_and_timing_run():
    plan = PLANS["blocked"]()
    script = edited(plan.transform_ir, "constant 3", "constant 2")
    with pytest.raises(
        md.Error, match=r'no halo of "A/1".* Remove this and those at <schedule>:\d+'
    ) as refusal:
        read_back(plan, script)
    lines = script.splitlines()
    for line in (refusal.value.location.line, int(refusal.value.message.split(":")[-1].split(",")[0])):
        lines[line - 1] = ""
    changed = read_back(plan, "\n".join(lines).replace('"blocking"', '"overlapped"'))
    assert [(each.count, each.overlapped) for each in changed.communication] == [(2, True)]
    check_plan(
        changed, lambda *args: run_sequential(plan.program.source.text, *args), arguments(plan.program)
    )


def test_two_loops_of_one_name_have_depths_of_their_own():
    plan = PLANS["two_time_loops"]()
    first, second = (f'meshdsl.loop = "{each}"' for each in ("t/0", "t/1"))
    assert first in plan.transform_ir
    assert second in plan.transform_ir
    deepened = md.plan(
        plan.program,
        plan.mesh,
        plan.mesh.shard("u", "x"),
        plan.mesh.deepen("t/0", 2),
        plan.mesh.deepen("t/1", 6),
    )
    assert [each.count for each in deepened.communication] == [2, 1]
    assert read_back(plan, deepened.transform_ir) == deepened


def test_the_planner_completes_a_script_that_is_written_by_hand():
    plan = md.plan(mlp(), THREE, THREE.from_transform(BY_HAND), THREE.shard("x", None, None))
    assert sizes(plan, "w2") == [2, 4, 5]
    assert [(each.kind, each.algorithm) for each in plan.communication] == [("all_reduce", "ring")]
    check_plan(plan, numpy_mlp, arguments(plan.program))


def test_a_cut_without_boundaries_is_even():
    script = BY_HAND.replace('dense<[0, 2, 6, 11]> : tensor<4xindex, "x">', '"x"')
    assert sizes(md.plan(mlp(), THREE, THREE.from_transform(script)), "w1", 1) == [4, 4, 3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it(encoding, tmp_path):
    (path := tmp_path / "my schedule.mlir").write_text(f"{BY_HAND}// Größe }}\n", encoding, newline="\r\n")
    assert THREE.from_transform(path) == THREE.from_transform(BY_HAND)


def test_the_command_takes_a_script_and_its_mesh(tmp_path, capsys):
    program = str(ROOT / "schedules/add.mlir")
    assert main(["emit", program, "--mesh", "rows=3", "--shard", "A=rows", "-o", str(tmp_path)]) == 0
    emitted, mine = tmp_path / "schedule.mlir", tmp_path / "mine.mlir"
    mine.write_text(edited(emitted.read_text(), "0, 34, 67, 100", "0, 10, 20, 100"))
    assert main(["emit", program, "--schedule", str(mine), "-o", str(tmp_path)]) == 0
    assert emitted.read_text() == mine.read_text()
    emitted.write_text(f"// My notes\n{mine.read_text()}")
    assert main(["emit", program, "--schedule", str(emitted), "-o", str(tmp_path)]) == 1
    assert main(["explain", program, "--schedule", str(mine), "--mesh", "x=3"]) == 1
    errors = capsys.readouterr().err
    assert "this is an input" in errors
    assert f"{mine}:{line_of(mine.read_text(), '[[')}: the plan's mesh is" in errors


@pytest.mark.parametrize(
    ("old", "new", "blamed", "message"),
    [
        ("0, 2, 6, 11", "0, 2, 6, 12", "%columns =", "4 numbers in order from 0 to 11"),
        ("0, 2, 6, 11", "0, 7, 6, 11", "%columns =", "4 numbers in order from 0 to 11"),
        ("[0, 2, 6, 11]> : tensor<4", "[0, 6, 11]> : tensor<3", "%columns =", "give 4 numbers"),
        ("tensor<4", "tensor<5", "%columns =", "no valid MLIR"),
        (', "x">', ">", "%columns =", "means nothing in a schedule"),
        ('"x">', '"y">', "%columns =", 'no axis "y"'),
        ('"x">', "3>", "%columns =", "not an axis"),
        ('"w1"', '"w11"', "%w1 =", 'Did you mean "w1"'),
        (
            "%open = ",
            '%f = transform.structured.match attributes {sym_name = "f"} in %module : (!op) -> !op\n%open = ',
            "%f =",
            'the program is "mlp"',
        ),
        ('"w1"', "1", "%w1 =", "a name in quotes"),
        ("meshdsl.tensor", "meshdsl.tenser", "%w1 =", 'Did you mean "meshdsl.tensor"'),
        ("meshdsl.tensor", "meshdsl.kernel", "@shard_2d", "Use @distribute"),
        ('attributes {meshdsl.tensor = "w1"}', 'ops {["linalg.matmul"]}', "%w1 =", "by its name alone"),
        ("@shard_2d", "@shard_3d", "@shard_3d", "a constant for d2"),
        ("@shard_2d", "@shart_2d", "@shart_2d", 'Did you mean "shard_2d"'),
        (
            "2d failures(propagate) (%w1, %open, %columns) : (!op, !param,",
            "1d failures(propagate) (%w1, %columns) : (!op,",
            "@shard_1d",
            "Use @shard_2d",
        ),
        ("constant unit", 'constant "x"', "%open =", 'no timing "x"'),
        ("(%w1, %open,", "(%module, %open,", "@shard_2d", "the result of a match"),
        ("2d failures(propagate)", "2d failures(suppress)", "@shard_2d", "met or refused"),
        ('"ring"', '"rign"', "%ring =", 'Did you mean "ring"'),
        ('"ring"', '"requested_rows"', "@exchange", "completes no look-up"),
        ('"ring"', 'dense<[[0, 0, 1, 0, 21, 1]]> : tensor<1x6xindex, "mine">', "@exchange", '"mine" fails'),
        ("%ring, %open", "%ring, %ring", "%ring =", 'no timing "ring"'),
        ("all_reduce", "all_gather", "@exchange", 'no all_gather of "y". It has all_reduce of "y"'),
        ("transform.yield", "transform.print\n    transform.yield", "transform.print", "states no decision"),
        ("__transform_main", "main", "module attr", "no module with a @__transform_main"),
    ],
)
def test_a_mistake_is_refused_with_its_line(old, new, blamed, message):
    script = edited(BY_HAND, old, new)
    with pytest.raises(md.Error, match=message) as refusal:
        md.plan(mlp(), THREE, THREE.from_transform(script))
    assert str(refusal.value.location) == f"<schedule>:{line_of(script, blamed)}"


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("perceptron", '"blocking"', '"overlapped"', "no kernel can run beside"),
        ("perceptron", '["model", 2]', '["model", 3]', "the plan's mesh is"),
        ("perceptron", 'sym_name = "mlp"', 'sym_name = "other"', 'the program is "mlp"'),
        ("perceptron", "(%w2, %model", "(%w1, %model", "already decided at"),
        ("perceptron", "{dimension = 0}", "{dimension = 1}", "@split_d0 is not as meshdsl writes it"),
        ("blocked", "constant 3", "constant 0", "a depth from 1 to 64"),
        ("pinned", "constant 1 ", "constant 3 ", "no rank 3"),
    ],
)
def test_an_edit_that_cannot_be_met_is_refused(name, old, new, message):
    plan = PLANS[name]()
    assert old in plan.transform_ir
    with pytest.raises(md.Error, match=message) as refusal:
        read_back(plan, plan.transform_ir.replace(old, new, 1))
    assert refusal.value.location.file == "<schedule>"
    assert refusal.value.location.line


def test_a_directive_that_contradicts_the_script_is_refused():
    plan = perceptron()
    mesh, script = plan.mesh, plan.mesh.from_transform(plan.transform_ir)
    for directive in (mesh.force("ring"), mesh.overlap(), mesh.shard("x", None, None)):
        with pytest.raises(md.Error, match="<schedule>:"):
            md.plan(plan.program, mesh, script, directive)


def test_dependent_exchanges_cannot_share_their_messages():
    plan = PLANS["interior"]()
    with pytest.raises(md.Error, match="can't share its messages"):
        md.plan(
            plan.program,
            plan.mesh,
            plan.mesh.shard("A", "x"),
            plan.mesh.deepen("t", 1),
            plan.mesh.exchange("halo", ["A", "B"]),
        )


def test_panels_that_cannot_be_had_are_refused():
    with pytest.raises(md.Error, match="can't sum in panels"):
        md.plan(mlp(), THREE, THREE.distribute("active", "x", None, panels=True))


def test_panels_are_the_planners_choice_unless_they_are_stated():
    plan = PLANS["product_in_little_memory"]()
    assert read_back(plan, re.sub(r"transform.include @sum_in_panels.*", "", plan.transform_ir)) == plan


def test_one_edit_moves_a_stencils_tensors_and_loops():
    plan = PLANS["until_settled"]()
    moved = read_back(plan, edited(plan.transform_ir, "0, 6, 12", "0, 9, 12"))
    assert (sizes(moved, "u"), moved.cost.bytes_sent) == ([9, 3], plan.cost.bytes_sent)


def test_a_force_on_any_tensor_of_a_shared_exchange_counts():
    plan = PLANS["combined"]()
    mesh, shared = plan.mesh, [*plan.directives, plan.mesh.exchange("all_reduce", ["v1", "v3"])]
    assert md.plan(plan.program, mesh, *shared, mesh.force("tree", "v3")).communication[0].algorithm == "tree"
    with pytest.raises(md.Error, match="forced to"):
        md.plan(plan.program, mesh, mesh.from_transform(plan.transform_ir), mesh.force("tree", "v3"))


def test_a_directive_that_would_renumber_the_scripts_kernels_is_refused():
    def chain(a, b):
        t = a * 2
        t = np.exp(t + 1)
        t = t @ b
        return t

    program = md.trace(chain, *[md.spec((6, 6), "float32")] * 2)
    script = THREE.from_transform(md.plan(program, THREE).transform_ir)
    with pytest.raises(md.Error, match='keeps more values called "t"'):
        md.plan(program, THREE, script, THREE.shard("t/0", "x", None))


def test_a_name_with_a_colon():
    program = md.trace(lambda table: table["a:3"] + 1, {"a:3": md.spec((6,), "float32")})
    plan = md.plan(program, THREE)
    assert read_back(plan, plan.transform_ir) == plan


@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"], ["--mlir-print-debuginfo"]])
def test_a_script_that_mlir_has_printed_anew(flags):
    plan = perceptron()
    assert read_back(plan, run_tool("mlir-opt", flags, plan.transform_ir)) == plan


def test_a_bare_sequence():
    lines = BY_HAND.splitlines()
    assert THREE.from_transform("\n".join(lines[:2] + lines[3:-1])) == THREE.from_transform(BY_HAND)


def test_a_comment_within_a_statement():
    script = edited(BY_HAND, "(%w1, ", "( // note: columns\n%w1, ")
    assert THREE.from_transform(script) == THREE.from_transform(BY_HAND)


def test_a_schedule_written_by_hand_is_not_overwritten(tmp_path):
    (tmp_path / "schedule.mlir").write_text(BY_HAND)
    with pytest.raises(md.Error, match="would be lost"):
        perceptron().emit(tmp_path)


def test_an_edit_that_clashes_with_the_sources_sharding_says_how_to_drop_that():
    program = md.trace(lambda x: THREE.shard(x, "x") + 1, md.spec((9,), "float32"))
    script = THREE.from_transform(edited(md.plan(program, THREE).transform_ir, "0, 3, 6, 9", "0, 1, 2, 9"))
    with pytest.raises(md.Error, match="without_shardings"):
        md.plan(program, THREE, script)
    assert sizes(md.plan(program.without_shardings(), THREE, script), "x") == [1, 1, 7]
