"""Saved plans and programs that went through an editor, or that came from a stranger."""

import json
import os

import pytest

import meshdsl as md
from meshdsl.cli import main
from tests.harness import mesh_of
from tests.inputs.test_parsers import NEST, PRODUCT

ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.fixture(scope="module")
def plan():
    return md.plan(md.Program.parse(PRODUCT), mesh_of(x=2))


@pytest.fixture
def saved(plan, tmp_path):
    plan.save(tmp_path / "plan")
    return tmp_path / "plan"


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_program_keeps_its_names_and_lines(tmp_path, encoding, line_end):
    (tmp_path / "a.mlir").write_bytes(f"// 5 µs\n{NEST}".replace("\n", line_end).encode(encoding))
    assert [loop.location.line for loop in md.Program.load(tmp_path / "a.mlir").loops("i")] == [3]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_plan_in_any_encoding(plan, saved, encoding):
    saved.write_bytes(saved.read_text().replace("\n", "\r\n").encode(encoding))
    assert str(md.Plan.load(saved).directives) == str(plan.directives)
    assert main(["explain", str(saved)]) == 0
    plan.save(saved)


def test_a_suffix_in_capitals(tmp_path):
    plan = f"md.plan(md.Program.parse({PRODUCT!r}), md.Topology.uniform(2).mesh(x=2))"
    (script := tmp_path / "ADD.PY").write_text(f"import meshdsl as md\nplan = {plan}")
    assert main(["explain", str(script)]) == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 1, "version": 1', 'has "version" twice'),
        ('"version": 1', '"version": "1"', r"Expected `int`, got `str` - at `\$.version`"),
        ('"simplified"', '"simplifed"', 'Did you mean "simplified"'),
        ('"with_shardings": true', '"with_shardings": "false"', "Expected `bool`.*with_shardings"),
        ('"with_shardings": true,', "", "missing required field `with_shardings`"),
        ('{"x": 2}', '{"x": "2"}', "Expected `int`.*axes"),
        ('{"x": 2}', '{"x": 3}', "needs 3 ranks"),
        ('["shard", ', '["write_hostfile", ', "no directive"),
    ],
)
def test_an_edit_that_could_be_misread_is_refused(saved, old, new, message):
    saved.write_text(saved.read_text().replace(old, new))
    with pytest.raises(md.Error, match=message) as caught:
        md.Plan.load(saved)
    assert caught.value.location.file == str(saved)


@pytest.mark.parametrize("key", ["program_file", "weights_file"])
def test_only_plain_files_are_opened_for_a_plan(saved, key):
    os.mkfifo(saved.with_name("pipe"))
    document = json.loads(saved.read_text()) | {key: "pipe"}
    if key == "program_file":
        del document["program"]
    saved.write_text(json.dumps(document))
    with pytest.raises(md.Error, match="missing"):
        md.Plan.load(saved)


def test_a_lowering_script_waits_until_the_plan_is_compiled(plan, tmp_path):
    trace, mesh = tmp_path / "trace", plan.mesh
    snapshot = f'"snapshot-op-locations" with options = {{filename = "{trace}"}}'
    script = plan.lowering_ir.replace('apply_registered_pass "cse"', f"apply_registered_pass {snapshot}", 1)
    md.plan(plan.program, mesh, mesh.lower_with(script)).save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    loaded.explain()
    loaded.emit(tmp_path)
    assert not trace.exists()
    loaded.emit_object(tmp_path)
    assert trace.exists()
