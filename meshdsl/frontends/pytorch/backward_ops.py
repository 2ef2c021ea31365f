"""Decompose the backward ops that PyTorch leaves whole, and those that they lead to."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

aten = torch.ops.aten

_SUM, _MEAN = 0, 1


def _convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    strides: Sequence[int],
    margins: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    needed: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """A convolution and its transpose are each other's gradients. `wide` is the side that has the margins."""
    count, dtype = x.dim() - 2, torch.promote_types(x.dtype, torch.float32)
    strides, margins, dilations = ((list(each) * count)[:count] for each in (strides, margins, dilations))
    wide, narrow = (grad, x) if is_transposed else (x, grad)
    geometry = zip(
        wide.shape[2:], narrow.shape[2:], weight.shape[2:], strides, margins, dilations, strict=True
    )
    unreached = [
        0 if is_transposed else w + 2 * m - (n - 1) * s - (k - 1) * d - 1 for w, n, k, s, m, d in geometry
    ]

    def of_input() -> Tensor:
        options = strides, margins, dilations, not is_transposed, unreached, groups
        return aten.convolution(grad, weight, None, *options)[tuple(map(slice, x.shape))]

    def of_weight() -> Tensor:
        padded = pad(wide, [each for each in reversed(margins) for _ in range(2)]) if any(margins) else wide
        operands = (each.to(dtype).unflatten(1, (groups, -1)) for each in (padded, narrow))
        shape = [groups, len(weight) // groups, *weight.shape[1:]]
        return torch.ops.meshdsl.correlate_batches(*operands, strides, dilations, shape).flatten(0, 1)

    def of_bias() -> Tensor:
        return grad.sum([0, *range(2, grad.dim())])

    parts = of_input, of_weight, of_bias
    return tuple(part().to(x.dtype) if flag else None for part, flag in zip(parts, needed, strict=True))


def _grouped_transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    margins: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    """As a plain one, of the input with zeros between its elements. torch-mlir lacks the depthwise case."""
    if not is_transposed or groups == 1:
        return NotImplemented
    count, borders = x.dim() - 2, list[int]()
    options = [(list(each) * count)[:count] for each in (strides, margins, dilations, output_padding)]
    for dim, (stride, margin, dilation, extra) in enumerate(zip(*options, strict=True), 2):
        if stride > 1:
            x = torch.where(torch.arange(stride) == 0, x.unsqueeze(-1), 0).movedim(-1, dim + 1)
            x = x.flatten(dim, dim + 1)
        reach = dilation * (weight.size(dim) - 1) - margin
        borders = [reach, reach + extra - stride + 1, *borders]
    flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(range(2, x.dim())))
    return aten.convolution(
        pad(x, borders), flipped, bias, [1] * count, [0] * count, options[2], False, [0] * count, groups
    )


def _diagonal_scatter(x: Tensor, values: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    if not values.numel():
        return x.clone()
    rows, columns = torch.arange(x.size(dim1))[:, None], torch.arange(x.size(dim2))
    spread = values[..., (rows + min(offset, 0)).clamp(0, values.size(-1) - 1)]
    matrices = torch.where(columns - rows == offset, spread, x.movedim((dim1, dim2), (-2, -1)))
    return matrices.movedim((-2, -1), (dim1, dim2))


def _embedding_bag_backward(
    grad: Tensor,
    keys: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    maxima: Tensor,
    count: int,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Tensor:
    if scales_by_frequency or mode not in (_SUM, _MEAN):
        return NotImplemented
    bags = (torch.arange(len(keys))[:, None] >= offsets).sum(1) - 1
    counted, bags = (keys != padding) & (bags < len(grad)), bags.clamp(max=len(grad) - 1)
    rows = grad[bags] if weights is None else grad[bags] * weights[:, None]
    if mode == _MEAN:
        rows = rows / bags.new_zeros(len(grad)).index_add(0, bags, counted.long())[bags, None]
    return grad.new_zeros(count, grad.size(1)).index_add(0, keys, torch.where(counted[:, None], rows, 0))


def _replication_pad_backward(grad: Tensor, x: Tensor, margins: Sequence[int]) -> Tensor:
    for at, before in enumerate(margins[::2], 1):
        shape = list(grad.shape)
        sources, shape[-at] = (torch.arange(shape[-at]) - before).clamp(0, x.size(-at) - 1), x.size(-at)
        grad = grad.new_zeros(shape).index_add(-at, sources, grad)
    return grad


def _shrink_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return torch.where(x.abs() <= threshold, 0, grad)


def _weight_norm_backward(
    grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [each for each in range(grad.dim()) if each != dim]
    along = (grad * direction).sum(others, keepdim=True) if others else grad * direction
    of_direction = length / norms * (grad - direction * along / (norms * norms))
    return of_direction.to(direction.dtype), (along / norms).to(length.dtype)


DECOMPOSITIONS: dict[object, Callable[..., object]] = {
    aten.convolution_backward.default: _convolution_backward,
    **{getattr(aten, f"replication_pad{n}d_backward").default: _replication_pad_backward for n in (1, 2, 3)},
    aten.convolution.default: _grouped_transposed_convolution,
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten._embedding_bag_backward.default: _embedding_bag_backward,
    aten.hardshrink_backward.default: _shrink_backward,
    aten.softshrink_backward.default: _shrink_backward,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
}
