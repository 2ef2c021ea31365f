"""Determinants by Gaussian elimination with partial pivoting, unrolled. torch-mlir's exchanges no rows."""

from collections.abc import Callable

import torch
from torch import Tensor

aten = torch.ops.aten


def _signed_pivots(x: Tensor) -> Tensor:
    """The pivots, each negated if its row was exchanged."""
    factors = [x.new_ones(*x.shape[:-2], 1)]
    for size in range(x.size(-1), 0, -1):
        chosen = x[..., :1].abs().argmax(-2, keepdim=True)
        row = x.take_along_dim(chosen, -2)
        pivot = row[..., :1]
        factors.append(torch.where(chosen == 0, pivot, -pivot)[..., 0])
        rest = torch.where(torch.arange(size)[:, None] == chosen, x[..., :1, :], x)[..., 1:, :]
        x = rest[..., 1:] - rest[..., :1] / torch.where(pivot == 0, 1, pivot) * row[..., 1:]
    return torch.cat(factors, -1)


def _slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    factors = _signed_pivots(x)
    return factors.sign().prod(-1), factors.abs().log().sum(-1)


def _logdet(x: Tensor) -> Tensor:
    sign, log = _slogdet(x)
    return torch.where(sign < 0, torch.nan, log)


DECOMPOSITIONS: dict[object, Callable[..., object]] = {
    **dict.fromkeys((aten.linalg_det.default, aten.det.default), lambda x: _signed_pivots(x).prod(-1)),
    **dict.fromkeys((aten.linalg_slogdet.default, aten.slogdet.default), _slogdet),
    aten.logdet.default: _logdet,
}
