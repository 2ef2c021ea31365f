"""Decompose the backward ops that PyTorch leaves whole."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

aten = torch.ops.aten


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

    parts = of_input, of_weight, lambda: grad.sum([0, *range(2, grad.dim())])
    return tuple(part().to(x.dtype) if flag else None for part, flag in zip(parts, needed, strict=True))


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
    aten.hardshrink_backward.default: _shrink_backward,
    aten.softshrink_backward.default: _shrink_backward,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
}
