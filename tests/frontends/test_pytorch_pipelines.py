"""Pipelined PyTorch modules train as they do in PyTorch."""

import copy

import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, mesh_of

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.slow


def training_step(net):
    optimiser = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)

    def step(x, labels):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(net(x), labels)
        loss.backward()
        optimiser.step()
        return loss

    return step


def test_a_sequential_with_batch_norm_trains_on_the_whole_batchs_statistics():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    twin, x, labels = copy.deepcopy(net), torch.randn(7, 6), torch.arange(7) % 3
    mesh = mesh_of(pp=2)
    pipeline = mesh.pipeline("pp", microbatches=2, starts=["net.3.weight"])
    plan, reference = (
        md.plan(md.from_torch(training_step(net), x, labels), mesh, pipeline),
        training_step(twin),
    )
    assert [plan.sharding(f"net.{at}.weight").ranks for at in (0, 1, 3)] == [(0,), (0,), (1,)]
    for _ in range(2):
        assert float(plan.run(x, labels, timeout=TIME_LIMIT)) == pytest.approx(
            reference(x, labels).item(), 1e-5
        )
    torch.testing.assert_close(net.state_dict(), twin.state_dict())
