"""Interpolation, where PyTorch's decompositions treat NaN and infinities unlike its kernels."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch._decomp.decompositions import _upsample_linear, grid_sampler_2d, upsample_compute_output_size

aten = torch.ops.aten

_ZEROS, _REFLECTION = 0, 2
_NEAREST, _BICUBIC = 1, 2


def _linear(x: Tensor, sizes: Sequence[int], aligned: bool, *scales: float | None) -> Tensor:
    """As weighted sums. `a + (b - a) * t` would make NaN of an infinity."""
    factors = [*scales, *[None] * len(sizes)][: len(sizes)]
    if not x.is_floating_point():
        return _upsample_linear(x, sizes, aligned, factors)
    result = x.to(torch.promote_types(x.dtype, torch.float32))
    for dim in reversed(range(2, x.dim())):
        given, made = x.size(dim), sizes[dim - 2]
        if given == made:
            continue
        places = torch.arange(made, dtype=result.dtype)
        if aligned:
            places = places * ((given - 1) / max(made - 1, 1))
        else:
            places = ((places + 0.5) * (1 / (factors[dim - 2] or made / given)) - 0.5).clamp(min=0)
        below = places.long().clamp(max=given - 1)
        share = (places - below).clamp(max=1).view(made, *[1] * (x.dim() - dim - 1))
        low, high = (aten.index(result, [*[None] * dim, (below + x).clamp(max=given - 1)]) for x in (0, 1))
        result = low * (1 - share) + high * share
    return result.to(x.dtype, copy=True)


def _linear_by_size_or_scale(
    x: Tensor, sizes: Sequence[int] | None, aligned: bool, scales: Sequence[float] | None
) -> Tensor:
    return _linear(x, upsample_compute_output_size(x.size(), sizes, scales), aligned, *scales or ())


def _grid_sample(image: Tensor, grid: Tensor, interpolation: int, padding: int, aligned: bool) -> Tensor:
    if padding != _ZEROS and interpolation != _BICUBIC:
        grid = torch.where(~grid.isfinite() if padding == _REFLECTION else grid.isnan(), -1, grid)
    elif interpolation != _NEAREST:
        samples = grid_sampler_2d(image, grid, interpolation, padding, aligned)
        return torch.where(grid.isfinite().all(-1)[:, None], samples, math.nan)
    return grid_sampler_2d(image, grid, interpolation, padding, aligned)


_LINEAR = (aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d)
DECOMPOSITIONS: dict[object, Callable[..., object]] = {
    **{op.default: _linear for op in _LINEAR},
    **{op.vec: _linear_by_size_or_scale for op in _LINEAR},
    aten.grid_sampler_2d.default: _grid_sample,
}
