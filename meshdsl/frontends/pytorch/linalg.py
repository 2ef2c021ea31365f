"""The functions of `torch.linalg` that follow from others, and the checks that make it raise."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from meshdsl.errors import Error

aten = torch.ops.aten

CHECK = aten._linalg_check_errors.default


def fold_checks(graph: Graph) -> None:
    """A check has no result, and would be dropped. So the op that gives its `info` takes it over."""
    for node in graph.nodes:
        call = (node.target, *node.args)  # It may be wrapped in `with_effects`.
        if CHECK in call[:3]:
            producer = call[call.index(CHECK) + 1].args[0]
            producer.kwargs = {**producer.kwargs, "check_errors": True}


def factorises_transpose(op: object, args: Sequence[Tensor]) -> bool:
    """Whether PyTorch would give the LU of the transpose, to save a copy. Its backward pass expects it."""
    is_determinant = op in (aten._linalg_det.default, aten._linalg_slogdet.default)
    return is_determinant and args[0].is_contiguous() and not args[0].is_complex()


def _inverted(values: Tensor, atol: Tensor | float, rtol: Tensor | float) -> Tensor:
    """The reciprocals of the singular values that count, and zeros for the others."""
    least, share = (each[..., None] if isinstance(each, Tensor) else each for each in (atol, rtol))
    return torch.where((values > least) & (values > share * values[..., :1]), 1 / values, 0)


def _default_rtol(a: Tensor) -> float:
    return float(torch.finfo(a.dtype).eps * max(a.shape[-2:]))


def _pinv(
    a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    if hermitian:
        a = a.tril() + a.tril(-1).mH
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    if rtol is None:
        rtol = _default_rtol(a) if atol is None else torch.where(atol > 0, 0, _default_rtol(a))
    return (u @ (_inverted(values, 0 if atol is None else atol, rtol)[..., None] * vh)).mH


def _lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    if driver not in (None, "gelsy"):
        raise Error(f'torch.linalg.lstsq can\'t be compiled with the driver "{driver}". Leave out driver=.')
    is_vector = b.dim() == 1 or b.shape == input.shape[:-1]
    u, values, vh = torch.linalg.svd(input, full_matrices=False)
    inverses = _inverted(values, 0, _default_rtol(input) if rcond is None else rcond)
    x = vh.mH @ (inverses[..., None] * (u.mH @ (b[..., None] if is_vector else b)))
    nothing = values.new_empty(0)
    return torch.return_types.linalg_lstsq(
        (x[..., 0] if is_vector else x, nothing, (inverses != 0).sum(-1), nothing)
    )


def _cov(input: Tensor, *, correction: int = 1, **weights: Tensor | None) -> Tensor:
    if input.dim() > 2 or input.dtype == torch.bool or any(each is not None for each in weights.values()):
        return torch.cov(input, correction=correction, **weights)
    rows = torch.atleast_2d(input)
    centred = rows - rows.sum(1, keepdim=True) / rows.size(1)
    return (centred @ centred.mH / max(rows.size(1) - correction, 0)).squeeze()


def _corrcoef(input: Tensor) -> Tensor:
    if input.is_complex():
        return torch.corrcoef(input)
    if not (covariance := _cov(input)).dim():
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations[:, None] / deviations).clamp(-1, 1)


def _fill_diagonal(x: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    if x.dim() != 2 or wrap:
        return x.fill_diagonal_(fill_value, wrap)
    x.diagonal().fill_(fill_value)
    return x


def _logdet(a: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(a)
    return sign.log() + logarithm if a.is_complex() else torch.where(sign < 0, torch.nan, logarithm)


DECOMPOSITIONS: dict[object, Callable[..., object]] = {
    aten.linalg_pinv.atol_rtol_tensor: _pinv,
    aten.logdet.default: _logdet,
}

REPLACEMENTS: dict[object, Callable[..., object]] = {
    torch.linalg.lstsq: _lstsq,
    **dict.fromkeys([torch.cov, Tensor.cov], _cov),
    **dict.fromkeys([torch.corrcoef, Tensor.corrcoef], _corrcoef),
    Tensor.fill_diagonal_: _fill_diagonal,
}
"""For functions that would read a tensor's contents or its strides as they are exported."""
