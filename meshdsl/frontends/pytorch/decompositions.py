"""Decompose ATen ops into simpler ones, where torch-mlir's are missing, slow or hard to distribute."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from meshdsl.frontends.pytorch import backward_ops, experts, linalg, losses, resampling

aten = torch.ops.aten

_SUM, _MEAN = 0, 1
_NOT_DECOMPOSED = ("index_add", "index_copy", "index_fill", "isin.", "logaddexp")
"""Prefixes of the names of ops that have a rule, or that torch-mlir knows only whole."""
_NON_CORE = (
    "addmm addmv _adaptive_avg_pool2d _euclidean_dist _log_softmax logsumexp diag dist "
    "_native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d "
    "reflection_pad1d reflection_pad2d reflection_pad3d linalg_vector_norm"
)
"""PyTorch has decompositions of these, which it leaves out of its core set."""


@cache
def _table() -> dict[object, Callable[..., object]]:
    core = torch.export.default_decompositions().materialize()
    return {
        **{op: rule for op, rule in core.items() if not op.__name__.startswith(_NOT_DECOMPOSED)},
        **get_decompositions([aten.squeeze.dims, *(getattr(aten, name) for name in _NON_CORE.split())]),
        aten.scaled_dot_product_attention.default: _attention,
        aten._softmax.default: _softmax,
        aten.native_layer_norm.default: _layer_norm,
        aten.native_group_norm.default: _group_norm,
        aten.abs.default: _complex_abs,
        aten._cdist_forward.default: _cdist,
        aten._embedding_bag.default: _embedding_bag,
        aten._embedding_bag_forward_only.default: _embedding_bag,
        aten.var_mean.correction: _var_mean,
        aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
        aten.std_mean.correction: _std_mean,
        aten.std.correction: lambda *args, **kwargs: _std_mean(*args, **kwargs)[0],
        aten.argmax.default: partial(_flat_arg_extremum, torch.argmax),
        aten.argmin.default: partial(_flat_arg_extremum, torch.argmin),
        aten.median.default: partial(_flat_median, torch.median),
        aten.nanmedian.default: partial(_flat_median, torch.nanmedian),
        aten.cat.default: _cat,
        aten.addbmm.default: _addbmm,
        aten.bilinear.default: _bilinear,
        **resampling.DECOMPOSITIONS,
        **backward_ops.DECOMPOSITIONS,
        **losses.DECOMPOSITIONS,
        **linalg.DECOMPOSITIONS,
        aten.take.default: lambda x, index: aten.index(x.flatten(), [index]),
        aten.one_hot.default: _one_hot,
        aten.index_put.default: _masked_index_put,
        aten.scatter_reduce.two: partial(_scatter_mean, torch.scatter_reduce),
        aten.index_reduce.default: partial(_scatter_mean, torch.index_reduce),
    }


def decompositions() -> dict[object, Callable[..., object]]:
    return _table() | experts.decompositions()


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    wide = _widened(x)
    if not x.numel():
        return wide.clone() if half_to_float else x.clone()
    powers = (wide - wide.amax(dim, keepdim=True)).exp()
    return (powers / powers.sum(dim, keepdim=True)).to(wide.dtype if half_to_float else x.dtype)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's own makes three more passes over the scores, to find the rows that are all masked."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
    scores = (_widened(query) @ _widened(key).transpose(-1, -2)) * scale
    if is_causal:
        rows, columns = map(torch.arange, scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -math.inf)
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == torch.bool
        scores = torch.where(attn_mask, scores, -math.inf) if is_boolean else scores + attn_mask
    peak = scores.amax(-1, keepdim=True)
    if attn_mask is not None:
        peak = peak.clamp(min=torch.finfo(peak.dtype).min)
    powers = (scores - peak).exp()
    total = powers.sum(-1, keepdim=True)
    # The peak adds 1 to a total, so only a row that is all masked has less. Its result is 0.
    shares = powers / (total if attn_mask is None else total.clamp(min=1))
    if dropout_p:
        shares = torch.where(torch.rand_like(shares) < dropout_p, 0, shares / (1 - dropout_p))
    return (shares @ _widened(value)).to(query.dtype)


def _var_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """In f64, as PyTorch has it."""
    if x.is_complex():
        return NotImplemented  # type: ignore[no-any-return]
    dims, wide = list(dim or range(x.dim())) if x.dim() else [], x.double()
    mean = wide.mean(dims, keepdim=True)
    centred = wide - mean
    count = math.prod(x.size(each) for each in dims) - (1 if correction is None else correction)
    variance = (centred * centred).sum(dims, keepdim=keepdim) / max(count, 0)
    return variance.to(x.dtype), mean.reshape(variance.shape).to(x.dtype)


def _std_mean(x: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    if x.is_complex():
        return NotImplemented  # type: ignore[no-any-return]
    variance, mean = _var_mean(x.double(), *args, **kwargs)
    return variance.sqrt().to(x.dtype), mean.to(x.dtype)


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    dims, wide = list(range(-len(shape), 0)), _widened(x)
    mean = wide.mean(dims, keepdim=True)
    centred = wide - mean
    scale = ((centred * centred).mean(dims, keepdim=True) + eps).rsqrt()
    result = centred * scale
    result = result if weight is None else result * weight
    result = result if bias is None else result + bias
    return result.to(x.dtype), mean.to(x.dtype), scale.to(x.dtype)


def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, n: int, c: int, area: int, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's own flattens the image, whose width then can't be split."""
    grouped = _widened(x).reshape(n, groups, c // groups, *x.shape[2:])
    result, mean, scale = _layer_norm(grouped, grouped.shape[2:], None, None, eps)
    result, by_channel = result.reshape(x.shape), [c, *[1] * (x.dim() - 2)]
    result = result if weight is None else result * weight.reshape(by_channel)
    result = result if bias is None else result + bias.reshape(by_channel)
    return result.to(x.dtype), mean.reshape(n, groups).to(x.dtype), scale.reshape(n, groups).to(x.dtype)


def _complex_abs(x: Tensor) -> Tensor:
    if not x.is_complex():
        return NotImplemented
    parts = torch.view_as_real(x)
    return parts.double().square().sum(-1).sqrt().to(parts.dtype)


def _cdist(x: Tensor, y: Tensor, p: float, mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(_widened(x).unsqueeze(-2) - _widened(y).unsqueeze(-3), p, -1).to(x.dtype)


def _embedding_bag(
    table: Tensor,
    keys: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    """Only gradients need any result but the first."""
    if mode not in (_SUM, _MEAN):
        return NotImplemented  # type: ignore[no-any-return]
    bags = (torch.arange(len(keys))[:, None] >= offsets).sum(1) - 1
    rows = _widened(torch.embedding(table, keys))
    rows = torch.where(keys[:, None] == padding, 0, rows if weights is None else rows * weights[:, None])
    totals = rows.new_zeros(len(offsets), table.size(1)).index_add(0, bags, rows)
    if mode == _MEAN:
        counted = (keys != padding).to(rows.dtype)
        totals = totals / rows.new_zeros(len(offsets)).index_add(0, bags, counted).clamp(min=1)[:, None]
    return totals[: len(offsets) - has_last_offset].to(table.dtype), bags, offsets, offsets


def _flat_arg_extremum(
    search: Callable[..., Tensor], x: Tensor, dim: int | None = None, keep: bool = False
) -> Tensor:
    return search(x.flatten(), 0).reshape([1] * x.dim() * keep) if dim is None else NotImplemented


def _flat_median(median: Callable[..., tuple[Tensor, Tensor]], x: Tensor) -> Tensor:
    return median(x.flatten(), 0)[0] if x.numel() else NotImplemented


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """torch-mlir would forget a sign as it converts."""
    dtype = reduce(torch.promote_types, (each.dtype for each in parts))
    if all(each.dtype == dtype for each in parts):
        return NotImplemented
    return torch.cat([each.to(dtype) for each in parts], dim)


def _addbmm(x: Tensor, lefts: Tensor, rights: Tensor, **factors: float) -> Tensor:
    return torch.addmm(x, lefts.transpose(0, 1).flatten(1), rights.flatten(0, 1), **factors)


def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    halfway = torch.tensordot(_widened(x), _widened(weight), ([-1], [1]))
    result = (halfway * y.unsqueeze(-2)).sum(-1)
    return (result if bias is None else result + bias).to(x.dtype)


def _one_hot(keys: Tensor, count: int = -1) -> Tensor:
    """The gather stops the run at a key that is no class."""
    classes = torch.arange(int(keys.max()) + 1 if count == -1 else count)
    return (classes.index_select(0, keys.flatten()).view(*keys.shape, 1) == classes).long()


def is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _masked_index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool = False
) -> Tensor:
    """`x[mask] = values`, whose shapes don't depend on the data."""
    (first, mask), *others = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if others or not is_mask(mask):
        return NotImplemented
    mask, rank = mask.bool(), x.dim() - mask.dim() + 1
    values = values.reshape([*[1] * rank, *values.shape][-rank:])
    if values.size(first) == 1:
        values = values.reshape(*values.shape[:first], *[1] * mask.dim(), *values.shape[first + 1 :])
    elif values.size(first) == 0:
        return x.clone()
    else:
        turns = torch.where(mask, mask.flatten().cumsum(0).view(mask.shape) - 1, 0)
        values = values[(*[slice(None)] * first, turns)]
    return torch.where(
        mask.reshape([*mask.shape, *[1] * (rank - first - 1)]), x + values if adds else values, x
    )


def _scatter_mean(
    scatter: Callable[..., Tensor],
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduction: str,
    **kept: bool,
) -> Tensor:
    if reduction != "mean":
        return NotImplemented
    add = torch.scatter_add if scatter is torch.scatter_reduce else torch.index_add
    counts = add(
        torch.zeros(x.shape, dtype=torch.int64), dim, index, torch.ones(source.shape, dtype=torch.int64)
    )
    counts_itself = (counts == 0) | kept.get("include_self", True)
    totals = add(torch.where(counts_itself, x, 0), dim, index, source)
    return totals.div(counts + counts_itself, rounding_mode=None if x.is_floating_point() else "floor").to(
        x.dtype
    )
