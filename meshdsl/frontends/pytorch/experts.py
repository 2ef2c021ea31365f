"""A mixture of experts' ops: count each expert's tokens, and multiply groups of rows by their matrices."""

from collections.abc import Callable

import torch
from torch import Tensor

aten = torch.ops.aten


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Bounds that come from the data would have to be checked for NaN."""
    if min >= max:
        return NotImplemented
    x = x.flatten()
    places = ((x - min) * bins / (max - min)).floor().clamp(max=bins - 1)
    counted = ((x >= min) & (x <= max))[:, None] & (places[:, None] == torch.arange(bins))
    return counted.sum(0).to(x.dtype)


def _grouped_mm(
    x: Tensor, y: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: object = None
) -> Tensor:
    """`offs` has the end of each group. Rows past the last one give zeros."""
    if offs is None or bias is not None or x.dim() != 2:
        return NotImplemented
    dtype, wide = out_dtype or x.dtype, torch.promote_types(x.dtype, torch.float32)
    rows = x if y.dim() == 3 else x.T
    groups = (torch.arange(len(rows))[:, None] >= offs).sum(1)
    in_group, rows, y = (groups < len(offs))[:, None], rows.to(wide), y.to(wide)
    if y.dim() == 3:
        products = torch.ops.meshdsl.multiply_by_group(rows, y, groups, [len(rows), y.size(2)])
        return torch.where(in_group, products, 0).to(dtype)
    lefts, rights = (torch.where(in_group, each, 0) for each in (rows, y))
    return torch.ops.meshdsl.outer_by_group(lefts, rights, groups, [len(offs), len(x), y.size(1)]).to(dtype)


def _grouped_mm_backward(x: Tensor, matrices: Tensor, offs: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    return _grouped_mm(grad, matrices.mT, offs), _grouped_mm(x.T, grad, offs)


def decompositions() -> dict[object, Callable[..., object]]:
    """Hugging Face has ops of its own for other types than bf16, which exist once it has been imported."""
    theirs: dict[str, Callable[..., object]] = {
        "grouped_mm_fallback": _grouped_mm,
        "grouped_mm_fallback_backward": _grouped_mm_backward,
    }
    ops = torch.ops.transformers
    return {
        aten.histc.default: _histc,
        aten._grouped_mm.default: _grouped_mm,
        **{getattr(ops, name).default: rule for name, rule in theirs.items() if hasattr(ops, name)},
    }
