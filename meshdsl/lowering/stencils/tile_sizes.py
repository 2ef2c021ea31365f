"""The tiles in which a series of sweeps keeps its data in the cache.

The sweeps march along the first dimension, a few layers at a time. The layers from the first sweep
back to the last must stay in the cache. Where those are too large, they are cut along the second dimension.
"""

import math
from collections.abc import Sequence
from functools import reduce

from mlir.dialects import memref

from meshdsl.lowering.hardware import hardware
from meshdsl.lowering.stencils.windows import Sweep
from meshdsl.mlir.indices import Index, ceil_div, index, maximum, plus, quotient, times
from meshdsl.mlir.memrefs import element_bytes

_STEP_BYTES = 2**15
"""Of one sweep's output in one tile. With less, starting it would take a notable part of the time."""
_CACHES = 3
"""A tile that spills into the shared cache loses less than a narrow one does at its edges."""


def fits_the_cache(series: Sequence[Sweep]) -> bool:
    kinds = [buffer.type for buffer in dict.fromkeys(x.buffer for sweep in series for x in sweep.windows)]
    sizes = (math.prod(kind.shape) * element_bytes(kind.element_type) for kind in kinds)
    return all(kind.has_static_shape for kind in kinds) and sum(sizes) <= hardware().cache_bytes


def tile_sizes(series: Sequence[Sweep]) -> list[Index]:
    """Along the first dimension, and any second. Sizes that differ by rank are computed at run time."""
    output = series[-1].outputs[0].buffer
    sizes = [
        memref.dim(output, index(dim)) if size < 0 else size for dim, size in enumerate(output.type.shape)
    ]
    row = maximum(reduce(times, sizes[2:], element_bytes(output.type.element_type)), 1)
    if len(sizes) == 1:
        return [ceil_div(_STEP_BYTES // 2, row)]
    arrays = len({x.buffer for sweep in series for x in sweep.windows if x.buffer.type.rank == len(sizes)})
    layers = arrays * (_lag(series, 0) + 2)
    widest = maximum(quotient(_CACHES * hardware().cache_bytes, times(layers, row)), 4 * _lag(series, 1) + 1)
    rows = plus(sizes[1], _lag(series, 1) + 1)
    width = ceil_div(rows, ceil_div(rows, widest))
    return [ceil_div(_STEP_BYTES, times(width, row)), width]


def _lag(series: Sequence[Sweep], dim: int) -> int:
    """About how far the last sweep is behind the first."""
    total = 0
    for sweep in series:
        shifts: dict[object, list[int]] = {}
        for window in sweep.windows:
            shifts.setdefault(window.unshifted, []).extend(window.shifts[dim : dim + 1] or [0])
        total += max(max(each) - min(each) + 1 for each in shifts.values()) // 2
    return total
