"""Hinge losses. PyTorch's kernels skip a term that is NaN, and its decompositions don't."""

from collections.abc import Callable

import torch
from torch import Tensor

aten = torch.ops.aten

_NONE, _MEAN = 0, 1


def _reduced(terms: Tensor, x: Tensor, reduction: int) -> Tensor:
    losses = terms.flatten(1).sum(1) / torch.atleast_1d(x).size(-1)
    if reduction == _NONE:
        return losses.reshape(x.shape[:-1])
    return losses.mean() if reduction == _MEAN else losses.sum()


def _multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: float = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    rows, classes = torch.atleast_2d(x), target.reshape(-1, 1)
    excess = margin - rows.gather(1, classes) + rows
    terms = excess**p if weight is None else excess**p * weight.reshape(-1)[classes]
    losses = _reduced(
        torch.where((excess > 0) & (torch.arange(rows.size(1)) != classes), terms, 0), x, reduction
    )
    return losses.reshape(target.shape) if reduction == _NONE else losses


def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """A row's classes end at its first negative one."""
    rows, classes = torch.atleast_2d(x), torch.atleast_2d(target)
    counts = (classes < 0).cumsum(1) == 0
    is_target = ((classes[:, :, None] == torch.arange(rows.size(1))) & counts[:, :, None]).any(1)
    excess = 1 - rows.gather(1, torch.where(counts, classes, 0))[:, :, None] + rows[:, None]
    terms = torch.where((excess > 0) & counts[:, :, None] & ~is_target[:, None], excess, 0)
    return _reduced(terms, x, reduction), is_target.to(x.dtype).reshape(target.shape)


DECOMPOSITIONS: dict[object, Callable[..., object]] = {
    aten.multi_margin_loss.default: _multi_margin_loss,
    aten.multilabel_margin_loss_forward.default: _multilabel_margin_loss,
}
