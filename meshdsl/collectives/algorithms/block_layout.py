"""Which of a demand's elements are in each block of a pattern."""

from functools import cached_property

import numpy as np

from meshdsl.collectives import runs
from meshdsl.collectives.rooted_segments import Lots
from meshdsl.support.element_types import Floats, Integers


class BlockLayout:
    """Lots and blocks each belong to a pool. A pool's lots, end to end, are cut among its blocks."""

    def __init__(self, lots: Lots, lot_pools: Integers, block_pools: Integers, weights: Floats) -> None:
        self._lots = lots
        self._lot_order = np.argsort(lot_pools, kind="stable")
        order = np.argsort(block_pools, kind="stable")
        pools = block_pools[order]
        # Each block's pool, as a stretch of all the lots and as a stretch of all the weight.
        filled, sorted_pools = runs.offsets(lots.sizes[self._lot_order]), lot_pools[self._lot_order]
        start, stop = (filled[sorted_pools.searchsorted(pools, side)] for side in ("left", "right"))
        weight = runs.offsets(np.ceil(weights[order] * 2**36).astype(np.int64))
        low, high = (weight[pools.searchsorted(pools, side)] for side in ("left", "right"))
        bounds = np.empty((2, len(order)), dtype=np.int64)
        bounds[:, order] = start + np.round(
            (stop - start) * (([weight[:-1], weight[1:]] - low) / (high - low))
        )
        self._starts, self.sizes = bounds[0], bounds[1] - bounds[0]
        self.offsets = runs.offsets(self.sizes)

    @cached_property
    def _concatenations(self) -> tuple[runs.Concatenation, runs.Concatenation]:
        lots, order = self._lots, self._lot_order
        blocks = runs.Concatenation(self._starts, self.sizes)
        return blocks, runs.Concatenation(lots.starts[order], lots.sizes[order])

    def spans(self, labels: Integers, first: Integers, last: Integers) -> tuple[Integers, Integers, Integers]:
        """The runs of the demand's positions in these ranges of blocks, sorted by label and position."""
        starts, stops = self.offsets[first], self.offsets[last]
        filled = starts < stops
        blocks, lots = self._concatenations
        labels, starts, stops = lots.trace(*blocks.trace(labels[filled], starts[filled], stops[filled]))
        order = np.lexsort((starts, labels))
        return runs.join(labels[order], starts[order], stops[order])
