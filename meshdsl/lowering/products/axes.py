"""Operands as flat memory, and loops as steps through it. Seen so, a convolution is a matrix product."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import memref

from meshdsl.lowering.building.structured import Access, linear_terms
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
class Axis:
    """A loop, and how many elements one iteration moves on in each of some operands."""

    size: Index
    strides: tuple[Index, ...]

    def only(self, *operands: int) -> "Axis":
        return Axis(self.size, tuple(self.strides[each] for each in operands))


def flat(buffer: ir.Value, skipped: Index = 0) -> ir.Value:
    """The memory from a buffer's first element on, or from a later one. Its size is never asked for."""
    base, offset, *_ = memref.ExtractStridedMetadataOp(buffer).results
    return reinterpret(base, index(plus(offset, skipped)), [index(2**48)], [1])


def steps_of(access: Access) -> tuple[Index, list[Index]]:
    """For linear subscripts: where the first iteration's element lies, and each loop's stride."""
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


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """The same steps in as few axes as there can be, outermost first."""
    kept: list[Axis] = []
    for axis in axes:
        if kept and _continues(kept[-1], axis):
            axis = Axis(times(kept.pop().size, axis.size), axis.strides)
        kept.append(axis)
    return kept


def _continues(outer: Axis, inner: Axis) -> bool:
    size = known(inner.size)
    return size is not None and all(
        isinstance(far, int) and isinstance(near, int) and far == near * size
        for far, near in zip(outer.strides, inner.strides, strict=True)
    )


def of_operand(operand: int, axes: Sequence[Axis]) -> list[Axis]:
    return [axis.only(operand) for axis in axes]


def is_one_run(operand: int, axes: Sequence[Axis]) -> bool:
    """Whether the axes go through consecutive elements of the operand."""
    return [known(axis.strides[0]) for axis in merged(of_operand(operand, axes))] == [1]


def count(axes: Sequence[Axis]) -> Index:
    return reduce(times, (axis.size for axis in axes), 1)


def moved(offsets: Sequence[Index], axis: Axis, position: Index) -> list[Index]:
    return [plus(at, times(position, stride)) for at, stride in zip(offsets, axis.strides, strict=True)]


def moved_through(offsets: Sequence[Index], axes: Sequence[Axis], position: Index) -> list[Index]:
    """The offsets after so many iterations of the nest that the axes make."""
    for axis in reversed(axes[1:]):
        offsets = moved(offsets, axis, remainder(position, axis.size))
        position = quotient(position, axis.size)
    return moved(offsets, axes[0], position) if axes else list(offsets)


@contextmanager
def runs(axes: Sequence[Axis], first: Index, length: Index) -> Iterator[tuple[Index, Index, list[Index]]]:
    """Loop over some iterations of a nest, a run of its innermost axis at a time.

    It gives how many of them came before the run, its length, and the offsets where it starts.
    """
    *outer, inner = axes
    origin = [0] * len(inner.strides)
    if not outer:
        yield 0, length, moved(origin, inner, first)
        return
    end = plus(first, length)
    with for_loop(quotient(first, inner.size), ceil_div(end, inner.size)) as number:
        whole = times(number, inner.size)
        start, stop = maximum(whole, first), minimum(plus(whole, inner.size), end)
        offsets = moved(moved_through(origin, outer, number), inner, minus(start, whole))
        yield minus(start, first), minus(stop, start), offsets


def tabulate(table: ir.Value, axes: Sequence[Axis], first: Index, length: Index) -> None:
    """Write down the offset of each of some iterations, for axes with one operand."""
    axes = merged(axes)
    with runs(axes, first, length) as (before, size, start), for_loop(0, size) as position:
        [offset] = moved(start, axes[-1], position)
        memref.store(index(offset), table, [index(plus(before, position))])
