"""PyTorch's look-ups and stores within a rank's own rows send nothing, and its products store nothing."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.graph.ir import kernels
from tests.frontends.torch_models import torch
from tests.harness import TIME_LIMIT, assert_rows_stay_local, assert_same, mesh_of


def tensors():
    generator = torch.Generator().manual_seed(0)
    a, v = torch.rand(2, 12, 40, generator=generator)
    return a.clone(), v.clone(), v.argsort(1), torch.randint(40, (12,), generator=generator)


def within_rows(a, v, i, labels):
    rows = torch.arange(12)
    return (
        a.gather(1, i),
        a.take_along_dim(i[:, :3], 1),
        a.scatter(1, i, v),
        a.scatter_add(1, i // 2, v),
        a.scatter_reduce(1, i // 2, v, "amax", include_self=False),
        a[rows, labels],
        a[rows[:, None], i],
        a.index_put((rows, labels), v[:, 0]),
        torch.nn.functional.cross_entropy(a, labels, reduction="none"),
    )


def test_rows_stay_local_and_results_are_pytorch_s():
    program, mesh = md.from_torch(within_rows, *tensors()), mesh_of(x=3)
    assert_rows_stay_local(program, growth=1.3)
    results = md.plan(program, mesh, mesh.shard("a", None, "x")).run(*tensors(), timeout=TIME_LIMIT)
    for ours, theirs in zip(results, within_rows(*tensors()), strict=True):
        assert_same(np.asarray(ours), theirs.numpy())


def test_rows_stay_local_where_there_are_too_many_to_fold():
    a, labels = torch.empty(2**21, 2), torch.zeros(2**21, dtype=torch.int64)
    assert_rows_stay_local(md.from_torch(lambda a, labels: a[torch.arange(len(a)), labels], a, labels))


def test_index_add_stores_nothing_for_each_entry():
    def product(values, rows, columns, b):
        return torch.zeros_like(b).index_add(0, rows, values[:, None] * b[columns])

    args, mesh = (
        [torch.rand(200), torch.randint(16, (200,)), torch.randint(16, (200,)), torch.rand(16, 20)],
        mesh_of(x=3),
    )
    program = md.from_torch(product, *args)
    assert [each.outputs[0].result.shape for each in kernels(program.description().graph)] == [(16, 20)] * 2
    plan = md.plan(program, mesh, mesh.shard("values", "x"))
    assert_same(np.asarray(plan.run(*args, timeout=TIME_LIMIT)), product(*args).numpy())
    args[2][-1] = 16
    with pytest.raises(md.Error, match="is not in 0 to 15"):
        plan.run(*args, timeout=TIME_LIMIT)
