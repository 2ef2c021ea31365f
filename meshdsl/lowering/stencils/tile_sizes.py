"""Choose the tiles in which skewed sweeps keep their data in the cache.

The sweeps advance along the first dimension, a few layers at a time. The layers from the first sweep back to
the last must stay in the cache. Where those are too large, they are cut along the second dimension.
"""

import math
from collections.abc import Sequence
from functools import reduce

from mlir.dialects import memref

from meshdsl.lowering.hardware import hardware
from meshdsl.lowering.stencils.sweeps import Sweep
from meshdsl.mlir.indices import Index, ceil_div, index, maximum, plus, quotient, times
from meshdsl.mlir.memrefs import element_bytes

_STEP_BYTES = 2**15
"""The bytes that one sweep writes in one tile. With fewer, the loop overhead would show."""
_CACHES = 3
"""A tile's size in L2 caches. Spilling into the shared cache costs less than a narrow tile's edges."""


def fits_the_cache(sweeps: Sequence[Sweep]) -> bool:
    types = [buffer.type for buffer in dict.fromkeys(x.buffer for sweep in sweeps for x in sweep.windows)]
    sizes = (math.prod(type.shape) * element_bytes(type.element_type) for type in types)
    return all(type.has_static_shape for type in types) and sum(sizes) <= hardware().cache_bytes


def tile_sizes(sweeps: Sequence[Sweep]) -> list[Index]:
    """The sizes in the first dimension, and in any second. Those that differ by rank are dynamic."""
    output = sweeps[-1].outputs[0].buffer
    sizes = [
        memref.dim(output, index(dim)) if size < 0 else size for dim, size in enumerate(output.type.shape)
    ]
    row = maximum(reduce(times, sizes[2:], element_bytes(output.type.element_type)), 1)
    if len(sizes) == 1:
        return [ceil_div(_STEP_BYTES // 2, row)]
    arrays = len({x.buffer for sweep in sweeps for x in sweep.windows if x.buffer.type.rank == len(sizes)})
    layers = arrays * (_lag(sweeps, 0) + 2)
    widest = maximum(quotient(_CACHES * hardware().cache_bytes, times(layers, row)), 4 * _lag(sweeps, 1) + 1)
    rows = plus(sizes[1], _lag(sweeps, 1) + 1)
    width = ceil_div(rows, ceil_div(rows, widest))
    return [ceil_div(_STEP_BYTES, times(width, row)), width]


def _lag(sweeps: Sequence[Sweep], dim: int) -> int:
    """About how far the last sweep is behind the first."""
    total = 0
    for sweep in sweeps:
        shifts: dict[object, list[int]] = {}
        for window in sweep.windows:
            shifts.setdefault(window.unshifted, []).extend(window.shifts[dim : dim + 1] or [0])
        total += max(max(each) - min(each) + 1 for each in shifts.values()) // 2
    return total
