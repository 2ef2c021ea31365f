"""Whatever they are given, the parsers give a result or an `md.Error`."""

import io
import json
import re

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import meshdsl as md
from meshdsl.cli import main
from meshdsl.cli.arrays import read_inputs
from meshdsl.topology import hostlist
from meshdsl.topology.reader import NODE_FIGURES
from meshdsl.topology.units import BANDWIDTH, COMPUTE, SIZE, TIME
from tests.fuzzing import NUMBERS, fuzz, mutations
from tests.harness import ROOT, mesh_of
from tests.notations.test_forms import LLVM_19, LLVM_21, SHARDY
from tests.topology.test_command import FIGURES, GPUS, HOSTS, SLURM, command
from tests.topology.test_importers import RING, SHOWN_BLOCKS, SITE
from tests.topology.test_reading import FILE, contents

PRODUCT = """func.func @f(%a: tensor<4x6xf32>, %b: tensor<6xf32>, %n: index) -> tensor<4xf32> {
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %y = linalg.matvec ins(%a, %b : tensor<4x6xf32>, tensor<6xf32>) outs(%zero : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}"""
NEST = """func.func @f(%a: memref<8x8xf32>, %b: memref<8xf32>) {
  affine.for %i = 1 to 7 {
    affine.for %j = 0 to affine_map<(d0) -> (d0 floordiv 2)>(%i) step 1 {
      %x = affine.load %a[%i - 1, %j * 2] : memref<8x8xf32>
      affine.store %x, %b[%i mod 8] : memref<8xf32>
    }
  }
  return
}"""
HOST_LISTS = st.from_regex(
    r"([ab-]{0,2}(\[([0-9]{0,3}(-[0-9]{0,3})?,?){0,2}\]?){0,2}[, ]?){1,3}", fullmatch=True
)
QUANTITIES = st.from_regex(
    r"[-+]?[0-9_]{0,3}[.,]?[0-9]{0,2}(e-?[0-9]{1,3})? ?[kKmMGTEµunp]?i?(b|B|bits?|FLOP|op|s)?(/s|ps|S)?",
    fullmatch=True,
)
UNITS = {"B/s": BANDWIDTH, "FLOP/s": COMPUTE, "B": SIZE, "s": TIME}


def junk(*words):
    """Values of JSON or YAML."""
    leaves = st.sampled_from([None, True, False, "", 0.5, float("nan"), *words]) | NUMBERS.map(int)
    return st.recursive(
        leaves | st.text(max_size=2),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(words), inner, max_size=2)
        ),
        max_leaves=4,
    )


def damage(data, value, replacements):
    """A copy in which one part, at any depth, is missing, or is one of `replacements(part)`."""
    if not (value and isinstance(value, list | dict)) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(replacements(value))
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if data.draw(st.integers(0, 9)) == 9:
        del copy[key]
    else:
        copy[key] = damage(data, value[key], replacements)
    return copy


def likely(old):
    """Values of the kind that was there, so that more than the refusals are tried."""
    if isinstance(old, str) and (figure := re.fullmatch(r"[\d.]+ (\S+)", old)):
        return st.floats(1e-9, 1e9).map(lambda number: f"{number} {figure[1]}")
    return st.integers(1, 4) if type(old) is int else st.just(old)


def exit_status(*words):
    try:
        return main(list(map(str, words)))
    except SystemExit as refusal:
        return refusal.code


@pytest.mark.slow
@fuzz(200)
@given(st.sampled_from(list(UNITS)), st.data())
def test_a_quantity_that_is_read_can_be_written(attempt, unit, data):
    measure, plain = UNITS[unit], st.floats(1e-12, 1e18).map(lambda number: f"{number} {unit}")
    text = data.draw(plain | QUANTITIES | mutations([measure.example, f"1.25e8 {unit}"]) | st.text())
    if (value := attempt(measure.parse, text)) is not None:
        assert measure.parse(measure.show(value, 15)) == pytest.approx(value, rel=1e-12, abs=0)


@fuzz(200)
@given(HOST_LISTS | mutations(["r[1-2]n[08-10,12],login"]) | st.text())
def test_a_host_list_that_is_read_can_be_written(attempt, text):
    if names := attempt(hostlist.expand, text):
        assert hostlist.expand(hostlist.compress(names)) == names


WIRES = {"nodes": "n[0-7]", "bandwidth": "1 GB/s", "latency": "1 us"}
FABRICS = [
    {"ring": WIRES},
    {"torus": WIRES | {"shape": [2, 4]}},
    {"fat_tree": WIRES | {"down": [2, 2], "up": [1, 2], "uplink": {"latency": "2 us"}, "name": "ib"}},
    {"dragonfly": WIRES | {"groups": 2, "routers": 2}},
]
NODE = {"name": "n[0-7]", "compute": "1 GFLOP/s", "memory": "1 GB", "forwards": True}
TOPOLOGIES = [
    yaml.safe_load(FILE),
    {"nodes": [NODE | {"name": "h", "devices": "gpu[0-1]", "local": {"latency": "1 us"}}]},
    {"nodes": [NODE | {"name": "h"}], "library_all_reduce": [{"size": "8 B", "time": "1 us"}]},
    *({"nodes": [NODE], "fabrics": [fabric]} for fabric in FABRICS),
]


@pytest.mark.slow
@fuzz(150)
@given(st.sampled_from(TOPOLOGIES), st.data())
def test_a_topology_that_is_read_can_be_used_and_written(attempt, sections, data):
    wrong = junk(*NODE_FIGURES, "<<", "n0", "n[0-3]", "1 GB/s", "0 s") | HOST_LISTS | QUANTITIES
    changed = damage(data, sections, likely if data.draw(st.booleans()) else lambda _: wrong)
    if topology := attempt(md.Topology.parse, yaml.safe_dump(changed)):
        topology.mesh(x=min(topology.size, 2)).collective("all_reduce", "x", 8)
        assert contents(md.Topology.parse(topology.to_yaml())) == contents(topology)


@fuzz(100)
@given(
    mutations([FILE, SLURM, HOSTS, GPUS, SHOWN_BLOCKS, RING, SITE]).map(str.encode) | st.binary(max_size=8)
)
def test_files_of_any_kind_for_the_topology_command(attempt, tmp_path, contents):
    (tmp_path / "input").write_bytes(contents)
    flags = [] if contents.startswith(b"nodes") else [*FIGURES, "--nvlink", "25 GB/s"]
    attempt(command, tmp_path / "input", *flags, "--to", "yaml")


@pytest.mark.slow
@fuzz(60)
@given(mutations([PRODUCT, NEST, LLVM_19, LLVM_21, SHARDY]))
def test_a_program_that_is_planned_can_be_emitted(attempt, text):
    if plan := attempt(lambda: md.plan(md.Program.parse(text), mesh_of(x=2))):
        assert "func.func" in plan.payload_ir


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    mesh, path = mesh_of(x=2), tmp_path_factory.mktemp("saved") / "plan.json"
    directives = mesh.shard("a", None, "x", sizes={1: [2, 4]}), mesh.pin("b", 1), mesh.tile("y", 2, None)
    md.plan(md.Program.parse(PRODUCT), mesh, *directives, mesh.threads(2)).save(path)
    return json.loads(path.read_text())


@pytest.mark.slow
@fuzz(60)
@given(st.data())
def test_saved_plans(attempt, tmp_path, document, data):
    values = junk("x", "a", "y", "0", "auto", "sizes", "points", "reverse", "rank", "partial", "at", "pin")
    key = data.draw(st.sampled_from([*document, *["directives"] * 10]))
    is_mild = data.draw(st.booleans())
    changed = damage(data, document[key], likely if is_mild else lambda _: values)
    (tmp_path / "plan.json").write_text(json.dumps(document | {key: changed}))
    if plan := attempt(md.Plan.load, tmp_path / "plan.json"):
        plan.save(tmp_path / "again.json")
        assert md.Plan.load(tmp_path / "again.json").explain() == plan.explain()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_input_files_with_any_byte_damaged(attempt, tmp_path, save):
    formals = md.Program.parse("func.func @f(%a: tensor<4xf64>) { return }").formals
    save(whole := io.BytesIO(), np.ones(4))
    for at in range(len(data := whole.getvalue())):
        (tmp_path / "a").write_bytes(data[:at] + b"(" + data[at + 1 :])
        if arrays := attempt(read_inputs, [str(tmp_path / "a")], formals):
            # Only an archive has a checksum.
            assert [(each == 1).sum() for each in arrays] in ([[4], [3]] if save is np.save else [[4]])


FLAGS = {
    "--mesh": ["x=2", "x=2,y=1"],
    "--ranks": ["2"],
    "--entry": ["f"],
    "--shard": ["a=x,None", "b=AUTO", "y=x+y"],
    "--pin": ["b=1"],
    "--split": ["y.d0=x", "d1=x"],
    "--tile": ["y=2,None"],
    "--threads": ["2"],
    "--topology": [str(ROOT / "topologies/laptop.yaml")],
    "--lower-with": ["~nobody-here/script.mlir"],
    "--input": ["a.npy"],
}


@pytest.mark.slow
@fuzz(100)
@given(st.lists(st.sampled_from(list(FLAGS)), max_size=3), st.data())
def test_flags(tmp_path, monkeypatch, flags, data):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("meshdsl.support.limits.RANKS", 40)
    (tmp_path / "product.mlir").write_text(PRODUCT)
    words = [f"{flag}={data.draw(mutations(FLAGS[flag]))}" for flag in flags]
    # Without flags it must succeed, or refusing everything would pass.
    assert exit_status("explain", "product.mlir", *words) in ((0, 1, 2) if words else (0,))
