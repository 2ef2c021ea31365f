"""`torch.linalg` gives PyTorch's results on real ranks."""

import pytest

import meshdsl as md
from tests.frontends.torch_models import by_batch, check_module, normal, torch
from tests.harness import TIME_LIMIT, mesh_of, with_coupled_loops_split

linalg = torch.linalg
A, B = normal(4, 5, 5) + 4 * torch.eye(5), normal(4, 5, 3)


def check(function, *args):
    return check_module(by_batch(md.from_torch(function, *args), mesh_of(x=3)), function, *args)


def test_a_batch():
    def function(a, b):
        (factors, pivots), root = linalg.lu_factor(a), linalg.cholesky(a @ a.mT, upper=True)
        (u, s, vh), (w, v) = linalg.svd(b, full_matrices=False), linalg.eigh(a, "U")
        return (
            [
                linalg.solve(a, b),
                linalg.solve(a, b[..., 0]),
                linalg.solve(a[0], b.mT, left=False),
                a.inverse(),
            ],
            [
                factors,
                pivots,
                linalg.lu_solve(factors, pivots, b, adjoint=True),
                a.det(),
                a.slogdet(),
                a.logdet(),
            ],
            [root, torch.cholesky_solve(b, root, upper=True), torch.cholesky_inverse(root, upper=True)],
            [
                linalg.solve_triangular(a, b, upper=False, unitriangular=True),
                linalg.qr(b),
                linalg.qr(b, "r").R,
            ],
            [u.abs(), s, vh.abs(), w, v.abs(), linalg.eigvalsh(a), linalg.matrix_norm(b, 2)],
            [linalg.pinv(b), linalg.matrix_rank(b), linalg.lstsq(b, a).solution],
        )

    check(function, A, B)


def test_covariances_and_a_filled_diagonal():
    def function(a):
        others = torch.corrcoef(a).fill_diagonal_(0)
        return others, torch.cov(a.T), a[0].cov(correction=0), a.long().cov(), a.T.clone().fill_diagonal_(2)

    check(function, 3 * B[0])


def test_complex_matrices():
    def function(a, b):
        return linalg.solve(a, b), linalg.det(a), linalg.qr(b), linalg.svdvals(b), linalg.eigvalsh(a)

    check(function, torch.complex(A, A.mT), torch.complex(B, B.flip(1)))


def test_one_large_matrix_is_shared():
    def function(a, b):
        return linalg.solve(a, b), linalg.cholesky_ex(a - 4 * torch.diag(torch.arange(260) >= 150)).info

    a, b = normal(260, 260) / 40 + 2 * torch.eye(260), normal(260, 2)
    plan = with_coupled_loops_split(md.from_torch(function, a, b), mesh_of(x=3))
    assert check_module(plan, function, a, b).explain().count("(coupled)") == 3


def test_a_tall_matrix_stays_on_its_ranks():
    def function(a, b):
        return linalg.qr(a), linalg.svdvals(a), linalg.lstsq(a, b).solution

    a = normal(30_001, 4)
    assert check(function, a, normal(30_001)).cost.bytes_sent < a.nbytes / 50


def test_only_the_checked_functions_raise():
    def unchecked(a):
        return linalg.inv_ex(a).info, linalg.cholesky_ex(a).info

    singular = torch.stack([torch.eye(3), torch.ones(3, 3), torch.tensor([1, torch.nan, 1]).diag()])
    check(unchecked, singular)
    plan = check(lambda a: linalg.inv(a), torch.eye(3).repeat(3, 1, 1))
    with pytest.raises(
        linalg.LinAlgError, match=r"test_pytorch_linalg.py:\d+: a matrix is singular"
    ) as caught:
        plan.run(singular, timeout=TIME_LIMIT)
    assert isinstance(caught.value, md.Error)


def test_gradients():
    def function(a, b):
        a = a.detach().requires_grad_()
        loss = linalg.solve(a, b).square().sum() + linalg.cholesky(a @ a.mT).sum() + a.slogdet()[1].sum()
        return torch.autograd.grad(loss + linalg.svdvals(a).sum() + (a.mT / 4).det().sum(), a)

    plan = check(torch.enable_grad()(function), A, B)
    with pytest.raises(linalg.LinAlgError):
        plan.run(0 * A, B, timeout=TIME_LIMIT)
