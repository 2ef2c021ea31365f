"""Weights that are kept outside the IR: in files, in saved plans, and in functions that run whole."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.frontends.mlir.source import Source
from meshdsl.support.element_types import DTYPES
from meshdsl.support.weights import FileRegion, read_safetensors, write_safetensors
from tests.harness import check_plan, mesh_of

WEIGHT = np.arange(24, dtype=np.float32).reshape(4, 6)
SCALED = """
func.func @f(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %w = arith.constant dense_resource<"fc.weight"> : tensor<4x6xf32>
  %tied = arith.constant dense_resource<"fc.weight"> : tensor<4x6xf32>
  JUMP
  %h = arith.mulf %x, %w : tensor<4x6xf32>
  %y = arith.addf %h, %tied : tensor<4x6xf32>
  return %y : tensor<4x6xf32>
}
"""


def scaled(weight, jump=""):
    mesh = mesh_of(x=2)
    program = md.Program(Source(SCALED.replace("JUMP", jump), __file__, parameters={"fc.weight": weight}))
    return md.plan(program, mesh, mesh.shard("tied", None, "x"))


def check_scaled(plan):
    assert plan.sharding("w").boxes == ((range(4), range(3)), (range(4), range(3, 6)))
    check_plan(plan, lambda x: x * WEIGHT + WEIGHT, [WEIGHT - 5])


def stored(path, **arrays):
    with path.open("wb") as stream:
        write_safetensors(stream, arrays, {})
    return read_safetensors(path)[0]


@pytest.mark.parametrize("jump", ["", "cf.br ^next\n^next:"], ids=["distributed", "whole"])
def test_a_saved_plan_has_its_weights_beside_it_and_can_be_moved_and_saved_again(tmp_path, jump):
    (tmp_path / "old").mkdir()
    scaled(WEIGHT, jump).save(tmp_path / "old/plan.json")
    folder = (tmp_path / "old").rename(tmp_path / "new")
    assert sorted(each.name for each in folder.iterdir()) == ["plan.json", "plan.json.safetensors"]
    check_scaled(loaded := md.Plan.load(folder / "plan.json"))
    loaded.save(folder / "plan.json")
    check_scaled(loaded)
    check_scaled(md.Plan.load(folder / "plan.json"))


def test_a_plan_refuses_weights_that_are_missing_damaged_or_anothers(tmp_path):
    scaled(WEIGHT).save(path := tmp_path / "a")
    scaled(WEIGHT + 1).save(tmp_path / "b")
    weights = (tmp_path / "b.safetensors").replace(tmp_path / "a.safetensors")
    with pytest.raises(md.Error, match="other weights"):
        md.Plan.load(path)
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(md.Error, match="no whole safetensors file"):
        md.Plan.load(path)
    weights.unlink()
    with pytest.raises(md.Error, match="are missing"):
        md.Plan.load(path)


def test_a_failed_save_leaves_the_old_weights(tmp_path):
    scaled(WEIGHT + 1).save(path := tmp_path / "plan")
    old = (weights := tmp_path / "plan.safetensors").read_bytes()
    path.unlink()
    path.mkdir()
    with pytest.raises(md.Error, match="can't write"):
        scaled(WEIGHT).save(path)
    assert weights.read_bytes() == old


def test_ranks_map_a_file_themselves_and_a_deleted_one_still_serves(tmp_path):
    weight = stored(path := tmp_path / "w", other=np.ones(3), w=WEIGHT.T)["w"].T
    assert FileRegion.of(weight).path == str(path)
    check_scaled(plan := scaled(weight))
    path.unlink()
    check_scaled(plan)


def test_a_file_that_was_overwritten_is_refused(tmp_path):
    plan = scaled(stored(tmp_path / "w", w=WEIGHT)["w"])
    stored(tmp_path / "w", v=WEIGHT + 1, w=WEIGHT)
    with pytest.raises(md.Error, match="have changed"):
        plan.run(WEIGHT)


def test_a_parameter_that_a_recursive_function_holds_is_refused():
    call = "%again = func.call @f(%x) : (tensor<4x6xf32>) -> tensor<4x6xf32>"
    with pytest.raises(md.Error, match=r'"fc\.weight" is kept outside the IR'):
        scaled(WEIGHT, call)


def test_files_agree_with_the_safetensors_library(tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    arrays = {name: WEIGHT.T.astype(DTYPES[name]) for name in ("i1", "ui8", "f16", "i64", "f64")}
    arrays |= {"scalar": np.array(3, np.int16), "empty": np.zeros((0, 2), np.float32)}
    stored(tmp_path / "ours", **arrays)
    library.save_file({name: np.array(each, order="C") for name, each in arrays.items()}, tmp_path / "theirs")
    for read in (library.load_file(tmp_path / "ours"), read_safetensors(tmp_path / "theirs")[0]):
        for name, array in arrays.items():
            np.testing.assert_array_equal(read[name], array, strict=True)
