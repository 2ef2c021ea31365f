"""`program.transform` on PyTorch programs."""

import pytest

import meshdsl as md
from tests.frontends.transform_scripts import TILE, match, script
from tests.harness import assert_same, fast_links, sizes

torch = pytest.importorskip("torch")

MESH = fast_links(2).mesh(x=2)


def test_a_tiled_layer_reads_its_weights_in_place_and_is_saved(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(20, 16, bias=False), torch.nn.ReLU())
    plain = md.from_torch(model, x := torch.randn(2, 12, 20))
    program = plain.transform(script(match("0", "h"), TILE))
    assert "transposed" not in [each.name for each in program.kernels]
    assert program.loops("d0.within")
    md.plan(program, MESH, MESH.shard("0.weight", "x", None)).save(tmp_path / "plan.json")
    plan = md.Plan.load(tmp_path / "plan.json")
    assert sizes(plan, "0.weight") == [8, 8]
    assert_same(plan.run(x.numpy()), model(x).detach().numpy())
