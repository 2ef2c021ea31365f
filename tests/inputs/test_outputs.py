"""No output replaces a file that was read or a source, and every output replaces its own earlier version."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.cli import main
from tests.harness import ROOT, mesh_of
from tests.inputs.test_parsers import NEST

SCRIPT = """\
import json
from pathlib import Path

import numpy as np
import meshdsl as md
import schedule_sizes

json.loads(Path("settings.json").read_text())
inputs = [np.load("x.npy")] * 3
plan = md.plan(md.Program.load("s.mlir"), md.Topology.load("cluster.json").mesh(x=schedule_sizes.RANKS))
"""
NODE = {"name": "localhost", "compute": "1 GFLOP/s", "memory": "1 GB", "ranks": 2}
READ = ["s.py", "s.mlir", "cluster.json", "settings.json", "x.npy", "schedule_sizes.py"]
SOURCES = ["other.py", "other.mlir", "other.yaml", "Makefile", "model.safetensors", "other.plan.json"]
FLAGS = [
    "explain s.py --html",
    "explain s.py --json",
    "explain s.py --trace",
    "hostfile s.py -o",
    "run s.py -o",
    "run s.py --html",
]


def snapshot():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def plan():
    return md.plan(md.Program.load(ROOT / "schedules/add.mlir"), mesh_of(x=2))


@pytest.fixture
def project(plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    texts = {
        "s.py": SCRIPT,
        "schedule_sizes.py": "RANKS = 2\n",
        "s.mlir": (ROOT / "schedules/add.mlir").read_text(),
        "cluster.json": json.dumps({"nodes": [NODE]}),
        "settings.json": "{}",
        **dict.fromkeys(SOURCES[:-1], "# A day's work\n"),
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    np.save("x.npy", np.ones(100, np.float32))
    plan.save("other.plan.json")


@pytest.mark.slow
@pytest.mark.parametrize("flags", FLAGS)
def test_a_command_spares_what_its_script_reads_and_other_sources(project, flags, capsys):
    Path("soft.html").symlink_to("other.py")
    Path("hard.json").hardlink_to("s.mlir")
    Path("hard.npy").hardlink_to("x.npy")
    before = snapshot()
    for name in [*READ, *SOURCES, "soft.html", "hard.json", "hard.npy"]:
        assert main([*flags.split(), name]) == 1
        assert re.match(f"meshdsl: {name}: this (is an input|file is no)", capsys.readouterr().err)
    assert snapshot() == before


def test_results_do_not_replace_the_arguments(project, capsys):
    np.savez("state.npz", *[np.ones(100, np.float32)] * 3)
    before = snapshot()
    assert main(["run", "s.mlir", "--input", "state.npz", "-o", "state.npz"]) == 1
    assert "this is an input" in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.parametrize("flags", ["calibrate -n 1 -o", "topology cluster.json --to yaml -o"])
def test_a_generated_topology_spares_one_that_was_written_by_hand(project, flags, capsys):
    Path("laptop.yaml").write_text((ROOT / "topologies/laptop.yaml").read_text())
    before = snapshot()
    assert main([*flags.split(), "laptop.yaml"]) == 1
    assert "would be lost" in capsys.readouterr().err
    assert snapshot() == before


def test_calls_spare_inputs_and_sources(project, monkeypatch):
    monkeypatch.setattr(md.Plan, "to_html", lambda *_: "")  # Its pictures are slow to draw.
    plan = md.plan(md.Program.load("s.mlir"), md.Topology.load("cluster.json").mesh(x=2))
    before = snapshot()
    for write in (plan.save, plan.write_html, plan.timeline.write_trace, plan.mesh.write_hostfile):
        for name in ["s.mlir", "cluster.json", "x.npy", *SOURCES[:-1]]:
            with pytest.raises(md.Error, match="another path"):
                write(name)
    assert snapshot() == before


def test_a_plan_spares_the_checkpoint_that_its_weights_are_named_like(project):
    weights = np.arange(5000.0)
    before = snapshot()
    with pytest.raises(md.Error, match=r"model\.safetensors: this file is no weights file"):
        md.plan(md.trace(lambda x: x * weights, weights.copy()), mesh_of(x=1)).save("model")
    assert snapshot() == before


@pytest.mark.parametrize(("name", "method"), [("spmd.mlir", "emit"), ("add.h", "emit_object")])
def test_a_folder_gets_no_file_unless_it_can_get_all(project, plan, name, method):
    Path(name).write_text("// A day's work, for meshdsl.\n")
    before = snapshot()
    with pytest.raises(md.Error, match=f"{name}: .* or delete the file"):
        getattr(plan, method)(".")
    assert snapshot() == before
    Path(name).unlink()
    assert Path(name) in getattr(plan, method)(".")


def test_an_edited_lowering_script_stays_in_the_folder_that_it_came_from(project):
    assert main(["emit", "s.mlir", "-o", "ir"]) == 0
    with Path("ir/lowering.mlir").open("a") as script:
        script.write("// Edited\n")
    assert main(["emit", "s.mlir", "-n", "3", "--lower-with", "ir/lowering.mlir", "-o", "ir"]) == 0
    assert Path("ir/lowering.mlir").read_text().endswith("// Edited\n")
    assert "shape = 3" in Path("ir/spmd.mlir").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        *(f"explain s.mlir --{form}" for form in ("html", "json", "trace")),
        *(f"hostfile s.mlir --launcher {name} -o" for name in ("openmpi", "rankfile", "mpich", "slurm")),
        *(f"topology cluster.json --to {form} -o" for form in ("summary", "yaml", "simgrid", "svg", "dot")),
        "run s.mlir -o",
        "emit s.mlir -o",
        "emit s.mlir --object -o",
    ],
)
def test_an_output_replaces_its_earlier_version_whatever_it_is_called(project, flags):
    def inodes():
        assert main([*flags.split(), "out.py"]) == 0
        return {path.stat().st_ino for path in [Path("out.py"), *Path().glob("out.py/*")] if path.is_file()}

    earlier = inodes()
    assert earlier and inodes() != earlier


def test_a_folder_takes_one_plan_after_another(plan, tmp_path):
    texts = ["func.func @f(%a: f32) -> f32 { return %a : f32 }", NEST]
    for each in [*(md.plan(md.Program.parse(text), mesh_of(x=1)) for text in texts), plan]:
        each.emit(tmp_path)
        assert (tmp_path / "spmd.mlir").read_text() == each.spmd_ir


def test_a_plan_can_be_saved_where_it_was_loaded_from(project):
    weights, mesh = np.arange(5000.0), mesh_of(x=1)
    md.plan(md.trace(lambda x: x + weights, weights.copy()), mesh_of(x=2)).save("plan")
    md.plan(md.Plan.load("plan").program, mesh).save("plan")
    loaded = md.Plan.load("plan")
    assert loaded.mesh.size == 1
    np.testing.assert_array_equal(loaded.run(weights.copy()), 2 * weights)
