"""Time skewing: run consecutive sweeps tile by tile, so that each finds in the cache what the last wrote.

Each sweep lags behind those before it by just enough that it reads what they have written, and overwrites
only what they have read. The lags follow from the windows' offsets, which differ by rank, so the code
computes them.

    for tile in rows:   sweep_1(tile); sweep_2(tile - 1); sweep_3(tile - 2)
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.stencils.sweeps import BufferWindow, Sweep
from meshdsl.lowering.stencils.temporaries import share_temporaries
from meshdsl.lowering.stencils.tile_sizes import fits_the_cache, tile_sizes
from meshdsl.lowering.threads.parallel_loops import has_threads, mark_parallel, thread_count
from meshdsl.lowering.utils.aliasing import is_whole_buffer
from meshdsl.lowering.utils.linalg_ops import generic_on
from meshdsl.lowering.utils.slicing import shift_indices
from meshdsl.mlir.attributes import KEEP
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import Index, ceil_div, is_less, maximum, minimum, minus, plus, times
from meshdsl.mlir.traversal import blocks, is_one_of, nested, ops_in, users

_SKIPPED_OPS = (
    "arith",
    *(f"memref.{name}" for name in ("subview", "cast", "dim", "get_global", "alloc", "dealloc")),
)


class _Span(NamedTuple):
    first: Index
    end: Index
    step: Index


def skew_sweeps(function: ir.Operation) -> None:
    for block in [block for op in (function, *nested(function, "scf")) for block in blocks(op)]:
        for sweeps in list(_consecutive_sweeps(block)):
            if sum(each.is_stencil for each in sweeps) > 1 and not fits_the_cache(sweeps):
                _skew(function.parent, sweeps)


def _consecutive_sweeps(block: ir.Block) -> Iterator[list[Sweep]]:
    sweeps: list[Sweep] = []
    for op in [each for each in ops_in(block) if not is_one_of(each, *_SKIPPED_OPS)]:
        if op.name == "memref.copy" and op.operands[0].type.rank:
            with ir.InsertionPoint(op):
                op, old = copy_into(*op.operands), op
            old.erase()
        sweep = None if KEEP in op.attributes else Sweep.of(op)
        if sweep and _can_skew_together([*sweeps, sweep]):
            sweeps.append(sweep)
        else:
            yield sweeps
            sweeps = [sweep] if sweep and _can_skew_together([sweep]) else []


def _can_skew_together(sweeps: Sequence[Sweep]) -> bool:
    """Whether each sweep moves through all the buffers that change as it does through its own output."""
    written = {window.buffer for sweep in sweeps for window in sweep.outputs}
    return len({buffer.type.rank for buffer in written}) == 1 and all(
        is_whole_buffer(window.buffer, "memref.alloc", "memref.get_global")
        and (window.buffer not in written or window.loops == sweep.outputs[0].loops)
        for sweep in sweeps
        for window in sweep.windows
    )


def _skew(module: ir.Operation, sweeps: Sequence[Sweep]) -> None:
    last = sweeps[-1].op.op
    with ir.InsertionPoint(last), ExitStack() as nest:
        sweeps = share_temporaries(sweeps)
        tiles = tile_sizes(sweeps)
        sizes = [[sweep.op.size(loop) for loop in sweep.op.loops] for sweep in sweeps]
        lags, spans = [_lags(sweeps, dim) for dim in range(len(tiles))], []
        for dim, own in enumerate(lags):
            counts = [_count(sweep, size, dim) for sweep, size in zip(sweeps, sizes, strict=True)]
            spans.append(_Span(reduce(minimum, own), reduce(maximum, map(plus, own, counts)), tiles[dim]))
        limits: list[tuple[Index, Index]] = []
        if has_threads(module):
            slopes = list(map(plus, lags[0], _lags(sweeps, 0, direction=-1)))
            spans[0], limits = _enter_split_tiles(nest, spans[0], slopes, thread_count(module))
        corner = [nest.enter_context(for_loop(*span)) for span in spans[::-1]][::-1]
        for at, sweep in enumerate(sweeps):
            ranges = [(start, plus(start, size)) for start, size in zip(corner, tiles, strict=True)]
            if limits:
                ranges[0] = maximum(ranges[0][0], limits[at][0]), minimum(ranges[0][1], limits[at][1])
            _build_tile(sweep, sizes[at], ranges, [own[at] for own in lags])
    # Every buffer that a sweep used is now live until the last sweep ends.
    for buffer in dict.fromkeys(window.buffer for sweep in sweeps for window in sweep.windows):
        for dealloc in [op for op in users(buffer) if op.name == "memref.dealloc"]:
            if dealloc.block == last.block and dealloc.is_before_in_block(last):
                dealloc.move_after(last)
    for sweep in sweeps:
        sweep.op.op.erase()


def _enter_split_tiles(
    nest: ExitStack, layers: _Span, slopes: Sequence[Index], threads: Index
) -> tuple[_Span, list[tuple[Index, Index]]]:
    """Split tiling: gives each thread a range of layers. Returns it, and each sweep's limits in it.

    A sweep's first `slope` layers depend on the range before, and wait for a second round.
    """
    extent, steepest = minus(layers.end, layers.first), reduce(maximum, slopes)
    height = maximum(maximum(ceil_div(extent, threads), steepest), 1)
    is_first_round = minus(1, nest.enter_context(for_loop(0, 2)))
    tile = nest.enter_context(for_loop(0, ceil_div(extent, height)))
    mark_parallel(tile)
    top = plus(layers.first, times(tile, height))

    def limits(slope: Index) -> tuple[Index, Index]:
        end = plus(slope, times(minus(height, slope), is_first_round))
        return plus(top, times(slope, is_first_round)), plus(top, end)

    return _Span(top, limits(steepest)[1], layers.step), list(map(limits, slopes))


def _count(sweep: Sweep, sizes: Sequence[Index], dim: int) -> Index:
    loop = sweep.outputs[0].loops[dim]
    return 1 if loop is None else sizes[loop]


def _lags(sweeps: Sequence[Sweep], dim: int, direction: int = 1) -> list[Index]:
    """Iteration `i` of a sweep runs in the tile that holds `direction * i + lag`."""
    written = {window.buffer for sweep in sweeps for window in sweep.outputs}
    # Element `e` of a buffer has been written, or touched at all, by the tile that holds `e + delay`.
    write_delays: dict[ir.Value, Index] = {}
    touch_delays: dict[ir.Value, Index] = {}
    lags = []
    for sweep in sweeps:
        uses = dict.fromkeys(
            (x.buffer, x.subscripts[dim], x in sweep.outputs) for x in sweep.windows if x.buffer in written
        )
        lag = times(sweep.outputs[0].subscripts[dim].offset(), direction)
        for buffer, subscript, writes in uses:
            if (delay := (touch_delays if writes else write_delays).get(buffer)) is not None:
                lag = maximum(lag, plus(times(subscript.offset(), direction), delay))
        for buffer, subscript, writes in uses:
            delay = minus(lag, times(subscript.offset(), direction))
            for delays in (touch_delays, write_delays)[: 1 + writes]:
                delays[buffer] = maximum(delays.get(buffer, delay), delay)
        lags.append(lag)
    return lags


def _build_tile(
    sweep: Sweep, sizes: Sequence[Index], ranges: Sequence[tuple[Index, Index]], lags: Sequence[Index]
) -> None:
    firsts, counts, present = {}, list(sizes), []
    for dim, lag in enumerate(lags):
        start, stop = (minus(each, lag) for each in ranges[dim])
        first, end = maximum(start, 0), minimum(stop, _count(sweep, sizes, dim))
        present.append(is_less(first, end))
        if (loop := sweep.outputs[0].loops[dim]) is not None:
            firsts[loop], counts[loop] = first, minus(end, first)
    with if_then(reduce(arith.andi, present)):
        windows: list[BufferWindow | None] = [*sweep.inputs, *sweep.outputs]
        accesses = [
            new.access(firsts, counts) if new else old
            for new, old in zip(windows, sweep.op.accesses, strict=True)
        ]
        tile = generic_on(accesses[: len(sweep.inputs)], accesses[len(sweep.inputs) :], [False] * len(sizes))
    sweep.op.move_body_to(tile)
    shift_indices(tile, firsts)
