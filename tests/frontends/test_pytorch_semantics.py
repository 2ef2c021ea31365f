"""NaN, extreme integers, indices and long sums, against PyTorch."""

import math

import numpy as np
import pytest

import meshdsl as md
from tests.differential.test_sorting import split_along_the_order
from tests.frontends.torch_models import by_batch, check_module, functional, normal, torch
from tests.harness import TIME_LIMIT, mesh_of


def check(function, *args, tolerance=1e-6):
    plan = by_batch(md.from_torch(function, *args), mesh_of(x=2))
    return check_module(plan, function, *args, tolerance=tolerance)


def test_nan_passes_through_whatever_compares():
    def function(x, y):
        image, keys = x[None, None], torch.arange(6).expand(6, 6) % 2
        return (
            [x.clamp(-1, 1), y.clamp(min=x), functional.relu6(x), functional.hardtanh(x), x.relu()],
            [op(a, b) for op in (torch.maximum, torch.minimum, torch.fmax) for a, b in ((x, y), (y, x))],
            [x.argmax(), x.argmin(0), x.argmax(1), x.max(0), x.min(1, keepdim=True), x.amax(0), x.max()],
            [x.sort(1), x.sort(1, descending=True), x.topk(2).values, x.cummax(1), x.cummin(0)],
            [functional.max_pool2d(image, 2), functional.max_pool2d(image, 3, 2, 1, return_indices=True)],
            [functional.adaptive_max_pool2d(image, 4, True), y.scatter_reduce(1, keys, x, "amax")],
            [functional.grid_sample(y[None, None], x.view(1, 6, 3, 2), "nearest", "border", False)],
        )

    x = normal(6, 6)
    x[[1, 4, 4, 5], [2, 2, 3, 0]], x[0, 1], x[2] = math.nan, math.inf, -math.inf
    check(function, x, normal(6, 6).T.contiguous())


def test_sorts_and_medians_are_split_along_their_own_dimension():
    def function(x, distinct):
        medians = [x.median(1), x[:2].nanmedian(1, keepdim=True), x.median(), x[2].nanmedian()]
        return x.sort(stable=True, descending=True), medians, distinct.topk(3, 0), distinct.kthvalue(9, 0)

    x, mesh = normal(3, 70).round(), mesh_of(x=3)
    x[1, ::3], x[2] = math.nan, math.nan
    program = md.from_torch(function, x, distinct := normal(100, 2))
    check_module(md.plan(program, mesh, *split_along_the_order(program, mesh, "x")), function, x, distinct)


def test_integers_never_pass_through_floats():
    def function(a, b):
        quotients = [a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // 10**9, a // -1, a % -7]
        others = [
            -a,
            a.abs(),
            a**3,
            a ** (b % 5),
            a >> b,
            a << b,
            a.clamp(max=2**53 + 1),
            a == 2**53,
            a.sign(),
        ]
        return quotients, others, a.cumsum(0), a.cumprod(0), a.sum(), a.argmax(), a.sort(), a.maximum(b)

    a = torch.tensor([1700000000999999999, 2**53 + 1, -(2**63), 2**63 - 1, 2**63 - 2, -7, 7, 2**53])
    b = torch.tensor([10**9, 1, 3, -1, -(2**63), 2, -2, 64])
    plan = check(function, a, b)
    with pytest.raises(md.Error, match="divided by zero"):
        plan.run(a, b - 1, timeout=TIME_LIMIT)


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_a_complex_number_is_cast_by_pytorchs_rules():
    check(lambda z: (z.bool(), z.to(torch.uint8)), torch.tensor([1j, 0, -2 + 1j, 300]))


def test_a_reduction_keeps_the_names_of_its_loops():
    mesh, x = mesh_of(x=2), normal(4, 6)
    program = md.from_torch(lambda x: x.sum(1, keepdim=True), x)
    plan = md.plan(program, mesh, mesh.split("d1", "x"))
    assert "d1@x (reduction)" in str(plan.explain())


def test_negative_indices_count_from_the_end_where_pytorch_allows_them():
    def function(x, wrapping, plain):
        stored, masked = x.clone(), x.clone()
        stored[[0, -1]], stored[wrapping, wrapping], stored[:, wrapping[:1]] = 0, 5, 7
        masked[x > 0], masked[x[:, 0] < 9, 1] = -1, x[:, 2]
        added = x.index_put((wrapping,), x[:2], accumulate=True)
        return stored, masked, added, x[wrapping], x.take(wrapping), x.index_fill(1, wrapping, 2), x[plain]

    x, indices = normal(4, 4), torch.tensor([-1, -4])
    plan = check(function, x, indices, indices + 4)
    with pytest.raises(md.Error, match="index"):
        plan.run(x, indices - 1, indices + 4, timeout=TIME_LIMIT)


def test_an_index_out_of_range_stops_the_run():
    def function(x, keys):
        return (
            x.index_add(1, keys[0], x[:, :2]),
            x.index_select(1, keys[1]),
            x.gather(1, keys[2, None]),
            x.scatter(1, keys[3, None], 1.0),
            functional.one_hot(keys[4], 4),
            x.index_put((keys[0], keys[5]), x[0, :2]),
        )

    x, keys = normal(4, 4), torch.tensor([[0, 3]] * 6)
    plan = check_module(md.plan(md.from_torch(function, x, keys), mesh_of(x=1)), function, x, keys)
    for row, key in enumerate([-1, -1, -1, 4, 4, 4]):
        wrong = keys.clone()
        wrong[row, 0] = key
        with pytest.raises((IndexError, RuntimeError)):
            function(x, wrong)
        with pytest.raises(md.Error, match="index"):
            plan.run(x, wrong, timeout=TIME_LIMIT)


def test_a_determinant_exchanges_rows():
    tiny, zero = [[1e-8, 1, 1], [1, 1, 2], [1, 3, 1]], [[0, 2, 0], [1, 0, 0], [0, 0, 1]]
    check(lambda x: (x.det(), x.slogdet()), torch.tensor([tiny, zero]))


def test_narrow_floats_accumulate_widely():
    def totals(x):
        sums = [x.cumsum(1), x.logcumsumexp(1), x.sum(1), x.mean(1), x.var(1), x.norm(dim=1), x @ x.T]
        near_one, image = x[:, :300] / 32 + 0.97, x.view(2, 64, 64)
        return sums, near_one.cumprod(1), x.softmax(1) * 4096, functional.avg_pool2d(image, 64)

    def function(x, half):
        return totals(x), half.cumsum(1), half.sum(1)

    x = normal(2, 4096) / 8 + 1
    check(function, x.bfloat16(), x.half(), tolerance=2**-7)


def test_tens_of_millions_of_terms_are_summed_as_accurately_as_pytorch_does():
    def function(x):
        return x.cumsum(0), x.sum(), x.mean(), x.std(), x.bfloat16().sum(), x.argmax()

    x = torch.rand(2**25, generator=torch.Generator().manual_seed(0)) + 1000
    results = by_batch(md.from_torch(function, x), mesh_of(x=2)).run(x, timeout=TIME_LIMIT)
    running, *others = function(x)
    assert np.array_equal(results[0], running)
    np.testing.assert_allclose(list(map(float, results[1:])), list(map(float, others)), rtol=3e-7)


def test_searches_and_split_scans():
    def function(x, table, keys):
        rows, order = x.view(4, 50), x.view(4, 50).argsort(stable=True)
        return (
            [torch.searchsorted(table, x), torch.bucketize(x, table, right=True, out_int32=True)],
            [torch.searchsorted(rows, rows + 1, side="right", sorter=order), torch.searchsorted(table, 0.5)],
            [torch.isin(keys, keys[:70] * 2), torch.isin(x, table, invert=True), torch.isin(3, keys)],
            [torch.bucketize(keys, keys.sort().values), keys.cumsum(0), keys.cummax(0), x.logcumsumexp(0)],
        )

    x = normal(200).round(decimals=1)
    x[[150, 170]] = math.nan
    check(function, x, x[100:].sort().values, (x * 30).nan_to_num().long())
