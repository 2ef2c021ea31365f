"""Which of a spec's elements are in each block of a pattern."""

from functools import cached_property

import numpy as np

from meshdsl.collectives import runs
from meshdsl.collectives.rooted_pieces import RootedPieces
from meshdsl.support.element_types import Floats, Integers


class BlockLayout:
    """Pieces and blocks belong to pools. A pool's pieces are divided among its blocks, by weight."""

    def __init__(
        self, pieces: RootedPieces, piece_pools: Integers, block_pools: Integers, weights: Floats
    ) -> None:
        self._pieces = pieces
        self._piece_order = np.argsort(piece_pools, kind="stable")
        order = np.argsort(block_pools, kind="stable")
        pools = block_pools[order]
        # Each block's pool, as a range of all the pieces and as a range of all the weight.
        filled, sorted_pools = runs.offsets(pieces.sizes[self._piece_order]), piece_pools[self._piece_order]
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
        pieces, order = self._pieces, self._piece_order
        blocks = runs.Concatenation(self._starts, self.sizes)
        return blocks, runs.Concatenation(pieces.starts[order], pieces.sizes[order])

    def spans(
        self, labels: Integers, starts: Integers, stops: Integers
    ) -> tuple[Integers, Integers, Integers]:
        """Map labelled runs in the concatenation of the blocks to sorted runs of the spec's positions."""
        blocks, pieces = self._concatenations
        return runs.sort_and_join(*pieces.trace(*blocks.trace(labels, starts, stops)))
