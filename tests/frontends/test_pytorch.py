"""Names, arguments, results and refusals of `md.from_torch`."""

import inspect
import re
import sys

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.torch_models import MLP, by_batch, check_module, nn, normal, seeded, torch
from tests.harness import TIME_LIMIT, assert_same, kinds, mesh_of, sizes


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if words in line)


def test_an_integer_argument_keeps_its_sign():
    x, y = torch.tensor([200], dtype=torch.uint8), torch.tensor([-100], dtype=torch.int8)
    plan = md.plan(md.from_torch(lambda x, y: x / 2 + y / 2, x, y), mesh_of(x=2))
    assert plan.run(x, y, timeout=TIME_LIMIT) == (x / 2 + y / 2).item()
    for args in ((x, x), (y, y)):
        with pytest.raises(md.Error, match="was given an array of"):
            plan.run(*args)


def test_parameters_arguments_and_lines_are_pytorchs():
    model, x, mesh = seeded(MLP), normal(5, 8), mesh_of(model=3)
    program = md.from_torch(model, x)
    assert (program.name, [each.name for each in program.args]) == ("MLP", ["x"])
    where = program.kernel("fc1").location
    assert (where.file, where.line) == (inspect.getfile(MLP), line_of(MLP.forward, "self.fc1"))
    plan = md.plan(
        program, mesh, mesh.shard("fc1.weight", "model", None), mesh.shard("fc2.weight", None, "model")
    )
    assert sizes(plan, "fc1.weight") == sizes(plan, "fc1.bias") == sizes(plan, "fc1", 1) == [4, 4, 4]
    assert not re.search(r'dense<["[]|dialect_resources', program.source.text)
    check_module(plan, model, x.requires_grad_())
    with torch.no_grad():
        model.fc1.weight += 1
    check_module(plan, model, x)


def test_nested_and_keyword_arguments_and_results():
    def function(pair, *rest, scale, shift=None, unused=None):
        total = (pair["a"] + pair["b"][0] - rest[0]) * scale + shift
        return {"total": total, "nothing": None, "parts": [total.sum(0), shift], "count": 3}

    x, mesh = normal(4, 3), mesh_of(x=2)
    program = md.from_torch(function, {"a": x, "b": [x]}, x.numpy(), scale=2, shift=md.spec((3,), "float32"))
    assert [each.name for each in program.args] == ["pair.a", "pair.b.0", "rest.0", "shift"]
    plan = md.plan(program, mesh, mesh.shard("total", None, "x"))
    total, summed, shift = plan.run(x, x * x, x.numpy() / 2, x[0], timeout=TIME_LIMIT)
    assert_same(total, (x + x * x - x / 2) * 2 + x[0])
    assert_same(summed, total.sum(0))
    assert_same(shift, x[0])


def test_tied_weights_are_one_tensor_and_buffers_have_names_too():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head, self.spare = nn.Embedding(10, 4), nn.Linear(4, 10), nn.Linear(2, 2)
            self.head.weight, self.plain = self.words.weight, normal(4)
            self.register_buffer("offset", normal(4) + 1, persistent=False)

        def forward(self, ids):
            return self.head(self.words(ids) + self.offset * self.plain)

    model, ids, mesh = seeded(Tied), torch.tensor([[1, 9, 4]]), mesh_of(x=3)
    directives = [mesh.shard("head.weight", "x", None), mesh.shard("offset", "x")]
    plan = md.plan(md.from_torch(model, ids), mesh, *directives)
    assert sizes(plan, "words.weight") == [4, 3, 3]
    assert [each.shape for each in plan.job.buffers].count((10, 4)) == 1
    check_module(plan, model, ids)
    with pytest.raises(md.Error, match="index"):
        plan.run(ids + 1, timeout=TIME_LIMIT)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats(dtype):
    model = seeded(lambda: nn.Sequential(MLP(), nn.LayerNorm(8), nn.GELU(), nn.Softmax(-1))).to(dtype)
    x = normal(4, 8).to(dtype)
    check_module(by_batch(md.from_torch(model, x), mesh_of(x=2)), model, x, tolerance=torch.finfo(dtype).eps)


def test_an_argument_that_the_module_changes_is_changed():
    model, x = seeded(lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 2))), normal(4, 3)
    plan, given = by_batch(md.from_torch(model, x), mesh_of(x=2)), x.clone()
    assert x.min() < 0
    assert_same(plan.run(given, timeout=TIME_LIMIT), model(x).detach())
    assert given.equal(x)


def test_batch_norm_in_training_uses_the_whole_batch_and_keeps_its_averages():
    model, eager, x = nn.BatchNorm1d(3), nn.BatchNorm1d(3), normal(6, 3)
    plan = by_batch(md.from_torch(model, x), mesh_of(x=2))
    assert model.num_batches_tracked == 0
    assert kinds(check_module(plan, eager, x))
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    with pytest.warns(UserWarning, match="won't update") as caught:
        md.from_torch(model, x, weights=eager.state_dict())
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branches on a tensor's contents"),
        (lambda x: x[x > 0], "depends on data"),
        (lambda x: x.unique(), "aten._unique.* depends on data"),
        (lambda x: x * x.max().item(), "Python number"),
        (lambda x: x + torch.randn(8), "random numbers"),
        (lambda x: x @ x, "can't be exported"),
        (lambda x: torch.from_numpy(np.tanh(x.numpy())), "can't be exported"),
        (lambda x: torch.linalg.eigvals(x[:2, :2]).abs(), "eig.* can't be compiled"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_cannot_be_a_program_is_refused_with_its_line(function, words):
    with pytest.raises(md.Error, match=words) as caught:
        md.from_torch(function, normal(4, 8))
    code = getattr(function, "forward", function).__code__
    assert caught.value.location.file == __file__
    assert caught.value.location.line in {line for *_, line in code.co_lines()}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((MLP(), normal(4, 8)), r"module\.eval\(\)"),
        ((nn.Dropout(), normal(4, 8)), r"module\.eval\(\)"),
        ((MLP(),), "missing a required argument: 'x'"),
        ((MLP, normal(4, 8)), "Give it a torch.nn.Module"),
        ((MLP(), normal(4, 8).to(torch.float8_e5m2)), '"x" .*float8_e5m2'),
    ],
)
def test_a_wrong_call_is_refused(args, words):
    with pytest.raises(md.Error, match=words):
        md.from_torch(*args)


def test_a_missing_package_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_mlir", None)
    with pytest.raises(md.Error, match=r"pip install .*\[torch\]"):
        md.from_torch(MLP(), normal(4, 8))
