"""A static list schedule of one pipeline's tiles.

Messages block, so all ranks get about the same work between two rounds. Each takes that from its earliest
blocks of rows, as far as the earlier rounds have let them advance.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from meshdsl.graph.wavefronts import CACHE_BLOCK_COLUMNS, Wavefront
from meshdsl.spmd.wavefronts.split import RowBlocks
from meshdsl.support.element_types import Floats, Integers

_GRAINS_A_TILE, _FEWEST_GRAINS = 8, 4
_MOST_SAMPLED_ROWS, _MOST_SAMPLES = 16, 2**18


class Tiles(NamedTuple):
    """Each is some fronts of one block of rows, which its owner computes before a round."""

    rounds: Integers
    blocks: Integers
    starts: Integers
    stops: Integers
    shares: Floats
    """Of the pipeline's work."""


def front_ranges(wavefront: Wavefront, blocks: RowBlocks, columns: range) -> tuple[Integers, Integers]:
    """Where each block's cells begin and end. A block that has none begins after its end."""
    starts, stops, last = [], [], blocks.stops - 1
    for segment in wavefront.segments:
        start, stop = segment.columns.within(columns).hull(blocks.starts, last)
        starts.append(np.where(start < stop, start + wavefront.skew * blocks.starts, wavefront.fronts.stop))
        stops.append(np.where(start < stop, stop + wavefront.skew * last, wavefront.fronts.start))
    fronts = wavefront.fronts
    return np.maximum(np.min(starts, axis=0), fronts.start), np.minimum(np.max(stops, axis=0), fronts.stop)


def schedule(wavefront: Wavefront, blocks: RowBlocks, columns: range, tile: int) -> Tiles:
    """The tiles are in the order of their rounds, and within one in the order of their blocks."""
    starts, stops = front_ranges(wavefront, blocks, columns)
    if not (starts < stops).any():
        none = np.zeros(0, np.int64)
        return Tiles(none, none, none, none, np.zeros(0))
    grain = _grain(wavefront, tile)
    origin = int(starts.min()) // grain * grain if wavefront.has_products else int(starts.min())
    edges = np.arange(origin, stops.max() + grain, grain)
    done, ends = (starts - origin) // grain, -((origin - stops) // grain)
    work = _cumulative_work(wavefront, blocks, columns, edges)
    totals = np.bincount(blocks.owners, work[:, -1])
    budgets = totals * tile * np.count_nonzero(totals) / np.maximum(stops - starts, 0).sum()
    # A cell needs no block whose rows all lie beyond its front plus the lead.
    unneeded_before = (blocks.starts - wavefront.lead - origin) // grain
    owners, found, number = blocks.owners.tolist(), list[tuple[int, int, int, int]](), 0
    while (unfinished := done < ends).any():
        barriers = np.where(unfinished, np.maximum(done, unneeded_before), len(edges))
        limits = np.minimum(np.minimum.accumulate(np.append(len(edges), barriers[:-1])), ends)
        left = budgets.tolist()
        for block in np.flatnonzero(unfinished & (done < limits)).tolist():
            owner, first, before = owners[block], int(done[block]), work[block]
            end = _nearest(before, before[first] + left[owner], first, int(limits[block]))
            if left[owner] == budgets[owner]:  # Every rank that can advance does.
                end = max(end, first + 1)
            if end > first:
                found.append((number, block, first, end))
                done[block], left[owner] = end, left[owner] - (before[end] - before[first])
        number += 1
    rounds, numbers, firsts, lasts = np.array(found).T
    shares = work[numbers, lasts] - work[numbers, firsts]
    return Tiles(rounds, numbers, edges[firsts], edges[lasts], shares / (shares.sum() or 1))


def _grain(wavefront: Wavefront, tile: int) -> int:
    """Tiles begin and end at multiples of it. Where the work varies, they must be able to."""
    if wavefront.is_uniform:
        return min(tile, len(wavefront.fronts))
    grain = max(min(tile, len(wavefront.fronts)) // _GRAINS_A_TILE, wavefront.narrowest_tile)
    # The micro-kernel is fastest on whole blocks, and next on halves.
    sizes = (CACHE_BLOCK_COLUMNS, CACHE_BLOCK_COLUMNS // 2) if wavefront.has_products else ()
    size = next((each for each in sizes if tile >= _FEWEST_GRAINS * each), 1)
    return -(-grain // size) * size


def _nearest(values: Floats, target: float, first: int, last: int) -> int:
    """The position from `first` to `last` whose value is nearest to the target."""
    below = max(bisect_right(values, target, first, last + 1) - 1, first)
    return below + int(below < last and values[below + 1] - target < target - values[below])


def _cumulative_work(wavefront: Wavefront, blocks: RowBlocks, columns: range, edges: Integers) -> Floats:
    """Each block's work before each edge, from a sample of its rows."""
    heights = blocks.stops - blocks.starts
    count = max(min(int(heights.max()), _MOST_SAMPLED_ROWS, _MOST_SAMPLES // (len(heights) * len(edges))), 1)
    offsets = (np.arange(count) + 0.5) / count * heights[:, None]
    rows = (blocks.starts[:, None] + offsets.astype(np.int64))[:, :, None]
    work = np.zeros((len(heights), len(edges)))
    for segment in wavefront.segments:
        start, stop = segment.columns.within(columns).hull(rows, rows)
        end = np.maximum(np.minimum(edges - wavefront.skew * rows, stop), start)
        constant, by_row, by_column = segment.work
        work += ((end - start) * (constant + by_row * rows + by_column * (start + end - 1) / 2)).mean(axis=1)
    return np.asarray(np.maximum.accumulate(np.maximum(work, 0), axis=1) * heights[:, None])
