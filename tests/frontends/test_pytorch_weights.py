"""Checkpoints, the meta device, and what a rank holds of a model's weights."""

import json
from functools import partial

import numpy as np
import pytest

import meshdsl as md
from meshdsl.support.element_types import DTYPES, as_numpy
from meshdsl.support.weights import read_safetensors, write_safetensors
from tests.frontends.torch_models import MLP, check_module, normal, seeded, torch
from tests.harness import mesh_of
from tests.runtime.launching import launch
from tests.test_docs import blocks

# After `torch_models`, which skips this file where there is no PyTorch.
# isort: split
from safetensors.torch import load_file, save_file

from meshdsl.frontends.pytorch.checkpoint_files import open_checkpoint


def save(state, path):
    with path.open("wb") as stream:
        write_safetensors(stream, {name: as_numpy(each) for name, each in state.items()}, {})
    return path


def on_meta(*sizes):
    with torch.device("meta"):
        return MLP(*sizes).eval()


def megatron(program):
    mesh = mesh_of(model=2)
    directives = mesh.shard("fc1.weight", "model", None), mesh.shard("fc2.weight", None, "model")
    return md.plan(program, mesh, *directives)


@pytest.mark.parametrize("form", ["file", "folder", "index", "pickle", "state"])
def test_a_module_on_the_meta_device_takes_its_weights_from_a_checkpoint(form, tmp_path):
    model, x, empty = seeded(MLP), normal(4, 8), on_meta()
    weights = state = model.state_dict()
    if form == "file":
        weights = save(state, tmp_path / "model.safetensors")
    elif form == "folder":
        for name in state:
            weights = save({name: state[name]}, tmp_path / f"{name}.safetensors").parent
    elif form == "index":
        sharded(state, weights := tmp_path, "model", ".safetensors", save)
    elif form == "pickle":
        torch.save(state, weights := tmp_path / "model.pt")
    check_module(megatron(md.from_torch(empty, x, weights=weights)), model, x)
    assert empty.fc1.weight.is_meta


def sharded(state, folder, stem, suffix, write):
    """A shard for each tensor. Each also has stale copies of the others, which the index must rule out."""
    files = {name: f"{stem}-{at:05}-of-00004{suffix}" for at, name in enumerate(state, 1)}
    for at, (name, file) in enumerate(files.items()):
        write({key: -each for key, each in state.items() if at} | {name: state[name]}, folder / file)
    index = json.dumps({"metadata": {"total_size": 0}, "weight_map": files}, indent=2)
    (folder / f"{stem}{suffix}.index.json").write_text(index, encoding="utf-8-sig", newline="\r\n")


def assert_holds(weights, state):
    found = open_checkpoint(weights)
    assert set(found) == set(state)
    for name, tensor in state.items():
        np.testing.assert_array_equal(as_numpy(found[name]), tensor)


@pytest.mark.parametrize(
    ("stem", "suffix", "write"),
    [
        ("model", ".safetensors", save),
        ("diffusion_pytorch_model", ".safetensors", save),
        ("pytorch_model", ".bin", torch.save),
        ("pytorch_model", ".bin", partial(torch.save, _use_new_zipfile_serialization=False)),
    ],
)
def test_an_index_says_which_files_make_up_a_checkpoint(tmp_path, stem, suffix, write):
    sharded(state := seeded(MLP).state_dict(), tmp_path, stem, suffix, write)
    write({name: each.half() for name, each in state.items()}, tmp_path / f"{stem}.fp16{suffix}")
    (tmp_path / f"._{stem}{suffix}.index.json").write_bytes(b"\0\5\26\7")
    for name in (".", f"{stem}{suffix}.index.json", f"{stem}-00001-of-00004{suffix}"):
        assert_holds(tmp_path / name, state)
    (tmp_path / f"{stem}-00002-of-00004{suffix}").unlink()
    with pytest.raises(md.Error, match=f'"fc1.bias" in {stem}-00002-of-00004{suffix}, which is missing'):
        assert_holds(tmp_path, state)


def test_a_folder_gives_the_weights_that_transformers_loads_from_it(tmp_path):
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, n_positions=8, vocab_size=8)
    transformers.GPT2Model(config).save_pretrained(tmp_path, max_shard_size="1KB")
    for _ in range(2):
        assert_holds(tmp_path, transformers.GPT2Model.from_pretrained(tmp_path).state_dict())
        save_file(
            transformers.GPT2Model(config).state_dict(), tmp_path / "model.safetensors", {"format": "pt"}
        )


def test_safetensors_reads_weights_of_every_type(tmp_path):
    numbers = np.arange(6).reshape(2, 3)
    arrays = {name: numbers.astype(dtype) for name, dtype in DTYPES.items()}
    wide = {"transposed": (numbers * (1 - 2j)).T, "scalar": np.array(1j), "empty": np.zeros((0, 3), complex)}
    with (path := tmp_path / "a.safetensors").open("wb") as stream:
        write_safetensors(stream, arrays | wide, {})
    ours, theirs = read_safetensors(path)[0], load_file(path)
    for name, array in (arrays | wide).items():
        np.testing.assert_array_equal(ours[name], array, strict=True)
        tensor = torch.view_as_complex(theirs[name]) if array.dtype == complex else theirs[name]
        np.testing.assert_array_equal(as_numpy(tensor), array, strict=True)


def test_a_saved_plan_runs_without_its_module(tmp_path):
    model, x = seeded(MLP), normal(4, 8)
    (plan := megatron(md.from_torch(model, x))).save(tmp_path / "plan.json")
    loaded = check_module(md.Plan.load(tmp_path / "plan.json"), model, x)
    assert loaded.explain() == plan.explain()


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (None, 'meta device.* Pass weights="'),
        ("missing.safetensors", "can't read these weights"),
        ("missing.pt", "no state dict"),
        (__file__, "no whole safetensors file"),
        ({"fc1.weights": normal(12, 8)}, 'no "fc1.weight". Did you mean "fc1.weights"'),
        (MLP(8, 10).state_dict(), r"float32\[12, 8\] in the module, but float32\[10, 8\]"),
        (MLP().bfloat16().state_dict(), r"module.to\(torch.bfloat16\)"),
    ],
)
def test_weights_that_do_not_fit_are_refused(weights, words):
    with pytest.raises(md.Error, match=words):
        md.from_torch(on_meta(), normal(4, 8), weights=weights)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rank_holds_its_half_of_the_weights_and_no_copy(dtype, tmp_path):
    model, x = MLP(2048, 2**15 // dtype.itemsize).eval().to(dtype), normal(2, 4, 2048).to(dtype)
    megatron(md.from_torch(model, x)).save(tmp_path / "plan.json")
    done = launch(2, "benchmarks.rank_peak", tmp_path / "plan.json")
    (tmp_path / "plan.json.safetensors").unlink()
    assert done.returncode == 0, done.stderr
    assert 0.45 < int(done.stdout) / sum(each.nbytes for each in model.parameters()) < 0.7


def test_the_manuals_examples_run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/pytorch.md", "python")), {})
    assert (tmp_path / "mlp.plan.json.safetensors").exists()
