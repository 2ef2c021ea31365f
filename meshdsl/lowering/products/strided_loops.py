"""Operands as flat memory, and loops as strides through it. Seen so, a convolution is a matrix product."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import memref

from meshdsl.lowering.utils.linalg_ops import OpOperand, linear_terms
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import (
    DYNAMIC,
    Index,
    ceil_div,
    index,
    known,
    maximum,
    minimum,
    minus,
    plus,
    quotient,
    remainder,
    times,
)
from meshdsl.mlir.memrefs import reinterpret


@dataclass(frozen=True)
class StridedLoop:
    """A loop's trip count, and its stride in elements in each of some operands."""

    size: Index
    strides: tuple[Index, ...]

    def only(self, *operands: int) -> "StridedLoop":
        """The loop with the strides of these operands alone."""
        return StridedLoop(self.size, tuple(self.strides[each] for each in operands))


def flat(buffer: ir.Value, skipped: Index = 0) -> ir.Value:
    """A 1-D view from a buffer's first element on, or from a later one. Its size is a dummy."""
    base, offset, *_ = memref.ExtractStridedMetadataOp(buffer).results
    return reinterpret(base, index(plus(offset, skipped)), [index(2**48)], [1])


def offset_and_strides(access: OpOperand) -> tuple[Index, list[Index]]:
    """For linear subscripts: the offset of the first iteration's element, and each loop's stride."""
    static, _ = access.value.type.get_strides_and_offset()
    totals: list[Index] = [0] * (access.map.n_dims + 1)
    for dim, subscript in enumerate(access.map.results):
        stride = static[dim]
        if stride == DYNAMIC:
            stride = memref.ExtractStridedMetadataOp(access.value).strides[dim]
        for loop, factor in (linear_terms(subscript) or {}).items():
            position = -1 if loop is None else loop
            totals[position] = plus(totals[position], times(factor, stride))
    return totals[-1], totals[:-1]


def collapsed(loops: Sequence[StridedLoop]) -> list[StridedLoop]:
    """Collapses adjacent loops that are contiguous in every operand. Loops are outermost first."""
    kept: list[StridedLoop] = []
    for loop in loops:
        if kept and _continues(kept[-1], loop):
            loop = StridedLoop(times(kept.pop().size, loop.size), loop.strides)
        kept.append(loop)
    return kept


def _continues(outer: StridedLoop, inner: StridedLoop) -> bool:
    size = known(inner.size)
    return size is not None and all(
        isinstance(far, int) and isinstance(near, int) and far == near * size
        for far, near in zip(outer.strides, inner.strides, strict=True)
    )


def of_operand(operand: int, loops: Sequence[StridedLoop]) -> list[StridedLoop]:
    return [loop.only(operand) for loop in loops]


def is_contiguous(operand: int, loops: Sequence[StridedLoop]) -> bool:
    """Whether the loops go through consecutive elements of the operand."""
    return [known(loop.strides[0]) for loop in collapsed(of_operand(operand, loops))] == [1]


def count(loops: Sequence[StridedLoop]) -> Index:
    return reduce(times, (loop.size for loop in loops), 1)


def advance(offsets: Sequence[Index], loop: StridedLoop, position: Index) -> list[Index]:
    """Each operand's offset after `position` iterations of a loop."""
    return [plus(at, times(position, stride)) for at, stride in zip(offsets, loop.strides, strict=True)]


def advance_nest(offsets: Sequence[Index], loops: Sequence[StridedLoop], position: Index) -> list[Index]:
    """Each operand's offset after `position` iterations of a loop nest."""
    for loop in reversed(loops[1:]):
        offsets = advance(offsets, loop, remainder(position, loop.size))
        position = quotient(position, loop.size)
    return advance(offsets, loops[0], position) if loops else list(offsets)


@contextmanager
def runs(
    loops: Sequence[StridedLoop], first: Index, length: Index
) -> Iterator[tuple[Index, Index, list[Index]]]:
    """Loops over a range of a nest's iterations, one run of the innermost loop at a time.

    It yields the number of iterations before the run, its length, and the offsets where it starts.
    """
    *outer, inner = loops
    origin = [0] * len(inner.strides)
    if not outer:
        yield 0, length, advance(origin, inner, first)
        return
    end = plus(first, length)
    with for_loop(quotient(first, inner.size), ceil_div(end, inner.size)) as number:
        whole = times(number, inner.size)
        start, stop = maximum(whole, first), minimum(plus(whole, inner.size), end)
        offsets = advance(advance_nest(origin, outer, number), inner, minus(start, whole))
        yield minus(start, first), minus(stop, start), offsets


def store_offsets(table: ir.Value, loops: Sequence[StridedLoop], first: Index, length: Index) -> None:
    """Stores the offset of each of a range of iterations in a table. The loops have one operand."""
    loops = collapsed(loops)
    with runs(loops, first, length) as (before, size, start), for_loop(0, size) as position:
        [offset] = advance(start, loops[-1], position)
        memref.store(index(offset), table, [index(plus(before, position))])
