"""Small PyTorch models, and holding a plan against the module that it came from."""

import pytest

import meshdsl as md
from meshdsl.support.element_types import as_numpy
from tests.harness import TIME_LIMIT, as_tuple, assert_same

torch = pytest.importorskip("torch")
pytest.importorskip("torch_mlir")
nn, functional = torch.nn, torch.nn.functional


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def seeded(make, *args, **kwargs):
    torch.manual_seed(0)
    return make(*args, **kwargs).eval()


def check_module(plan, module, *args, tolerance=1e-4):
    results = as_tuple(plan.run(*args, timeout=TIME_LIMIT))
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*args))
    for actual, wanted in zip(results, map(as_numpy, expected), strict=True):
        assert actual.dtype == wanted.dtype
        assert_same(actual, wanted, tolerance)
    return plan


def by_batch(program, mesh):
    axes = tuple(mesh.axes)
    return md.plan(program, mesh, *(mesh.shard(x, axes, *[None] * (len(x.shape) - 1)) for x in program.args))


class MLP(nn.Module):
    def __init__(self, width=8, hidden=12):
        super().__init__()
        self.fc1, self.drop, self.fc2 = nn.Linear(width, hidden), nn.Dropout(), nn.Linear(hidden, width)

    def forward(self, x):
        hidden = self.fc1(x)
        return self.fc2(self.drop(hidden.relu()))


class Layer(nn.Module):
    """A transformer's, with four heads."""

    def __init__(self, width=32):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm, self.mlp = nn.LayerNorm(width), MLP(width, 2 * width)

    def forward(self, x):
        q, k, v = (each(x).unflatten(-1, (4, -1)).transpose(1, 2) for each in (self.q, self.k, self.v))
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm(x))
