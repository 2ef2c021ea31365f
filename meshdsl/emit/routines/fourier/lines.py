"""Copy lines of an array into the lanes of a block, and back."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, llvm, memref, vector

from meshdsl.emit.routines.fourier.blocks import Block, ComplexVector
from meshdsl.mlir.build import integer
from meshdsl.mlir.calls import prefetch
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import (
    Index,
    index,
    is_equal,
    minimum,
    minus,
    plus,
    quotient,
    remainder,
    select,
    times,
)
from meshdsl.mlir.memrefs import address, element_bytes, metadata
from meshdsl.mlir.shuffles import deinterleaved, interleaved, transposed


class Lines(NamedTuple):
    """A block's lines in an array. Each is `count` pairs of floats, and all distances are in floats."""

    address: ir.Value
    starts: ir.Value
    """A memref with each line's distance from the address."""
    count: ir.Value
    step: ir.Value
    """From a pair to the next."""
    gap: ir.Value
    """From a pair's first float to its second."""

    @classmethod
    def of(cls, array: ir.Value, dim: int, first: Index, starts: ir.Value) -> "Lines":
        """The lines along `dim` from number `first` on. Lanes that are left over repeat the last line."""
        _, _, sizes, strides = metadata(array)
        length, stride = sizes.pop(dim), strides.pop(dim)
        floats = 2 if isinstance(array.type.element_type, ir.ComplexType) else 1
        with for_loop(0, starts.type.shape[0], name="lane") as lane:
            line: Index = minimum(plus(first, lane), minus(line_count(array, dim), 1))
            start: Index = 0
            for size, each in reversed(list(zip(sizes, strides, strict=True))[1:]):
                start, line = plus(start, times(remainder(line, size), each)), quotient(line, size)
            start = plus(start, times(line, strides[0] if strides else 0))
            memref.store(index(times(start, floats)), starts, [lane])
        count, gap = (length, 1) if floats == 2 else (quotient(length, 2), stride)
        return cls(address(array), starts, index(count), index(times(stride, 2)), index(gap))


def line_count(array: ir.Value, dim: int) -> Index:
    sizes = metadata(array).sizes
    return reduce(times, [*sizes[:dim], *sizes[dim + 1 :]], 1)


class BlockCopy:
    """Picks the widest accesses that the lines' places allow. A subclass gives the direction."""

    def __init__(self, block: Block, lines: Lines) -> None:
        self.block, self.lines = block, lines
        self._base = llvm.inttoptr(llvm.PointerType.get(), arith.index_cast(integer(64), lines.address))

    def build(self) -> None:
        lines, lanes = self.lines, self.block.lanes
        starts = [memref.load(lines.starts, [index(lane)]) for lane in range(lanes)]

        def are_apart(distance: int) -> ir.Value:
            tests = (is_equal(minus(start, starts[0]), lane * distance) for lane, start in enumerate(starts))
            return reduce(arith.andi, tests)

        is_dense = arith.andi(is_equal(lines.step, 2), is_equal(lines.gap, 1))
        in_squares = select(is_dense, minus(lines.count, remainder(lines.count, lanes // 2)), 0)
        with for_loop(0, in_squares, lanes // 2, name="pair") as at:
            self.square(at, [self.pointer(plus(start, times(at, 2))) for start in starts])
            for start in starts:
                self._prefetch(plus(start, times(at, 2), times(minus(starts[1], starts[0]), lanes)))
        are_real, are_complex = are_apart(1), arith.andi(are_apart(2), is_equal(lines.gap, 1))
        for condition, gap in ((are_real, lines.gap), (are_complex, lanes)):
            with if_then(condition), for_loop(in_squares, lines.count, name="pair") as at:
                first = plus(starts[0], times(at, lines.step))
                self.row(at, [self.pointer(first), self.pointer(plus(first, gap))], condition is are_complex)
                for each in (first, plus(first, gap)):
                    self._prefetch(plus(each, 3 * lanes))
        rest = select(arith.ori(are_real, are_complex), lines.count, in_squares)
        with for_loop(rest, lines.count, name="pair") as at, for_loop(0, lanes, name="lane") as lane:
            first = plus(memref.load(lines.starts, [lane]), times(at, lines.step))
            for part in (0, 1):
                self.single(at, [index(part), lane], self.pointer(plus(first, times(part, lines.gap))))

    def pointer(self, distance: Index) -> ir.Value:
        number = arith.index_cast(integer(64), index(distance))
        return llvm.getelementptr(self._base.type, self._base, [number], [-(2**31)], self.block.element, None)

    def _prefetch(self, distance: Index) -> None:
        """For the next block. The processor's own prefetcher can't follow so many short runs."""
        prefetch(self.pointer(distance))

    def square(self, at: ir.Value, pointers: Sequence[ir.Value]) -> None:
        """A vector of each line, where the lines are contiguous."""
        raise NotImplementedError

    def row(self, at: ir.Value, pointers: Sequence[ir.Value], is_complex: bool) -> None:
        """One pair of all the lines, as two vectors, where the lines lie side by side."""
        raise NotImplementedError

    def single(self, at: ir.Value, part_and_lane: Sequence[ir.Value], pointer: ir.Value) -> None:
        raise NotImplementedError


class BlockLoad(BlockCopy):
    def square(self, at: ir.Value, pointers: Sequence[ir.Value]) -> None:
        parts = transposed(list(map(self._vector, pointers)))
        for pair, number in enumerate(map(ComplexVector, parts[::2], parts[1::2])):
            self.block[plus(at, pair)] = number

    def row(self, at: ir.Value, pointers: Sequence[ir.Value], is_complex: bool) -> None:
        vectors = list(map(self._vector, pointers))
        self.block[at] = ComplexVector(*(deinterleaved(*vectors) if is_complex else vectors))

    def single(self, at: ir.Value, part_and_lane: Sequence[ir.Value], pointer: ir.Value) -> None:
        memref.store(llvm.load(self.block.element, pointer), self.block.memory, [at, *part_and_lane])

    def _vector(self, pointer: ir.Value) -> ir.Value:
        return llvm.load(self.block.vector, pointer, alignment=element_bytes(self.block.element))


class BlockStore(BlockCopy):
    """It takes each pair from the position that a table gives, and scales it."""

    def __init__(self, block: Block, lines: Lines, positions: ir.Value, scale: ir.Value) -> None:
        super().__init__(block, lines)
        self._positions, self._scale = positions, scale

    def square(self, at: ir.Value, pointers: Sequence[ir.Value]) -> None:
        parts = [part for pair in range(self.block.lanes // 2) for part in self._parts(plus(at, pair))]
        self._store(transposed(parts), pointers)

    def row(self, at: ir.Value, pointers: Sequence[ir.Value], is_complex: bool) -> None:
        self._store(interleaved(*self._parts(at)) if is_complex else self._parts(at), pointers)

    def single(self, at: ir.Value, part_and_lane: Sequence[ir.Value], pointer: ir.Value) -> None:
        value = memref.load(self.block.memory, [memref.load(self._positions, [at]), *part_and_lane])
        self._store([arith.mulf(value, self._scale)], [pointer])

    def _parts(self, at: Index) -> list[ir.Value]:
        number = self.block[memref.load(self._positions, [index(at)])]
        number = number.scaled(vector.broadcast(self.block.vector, self._scale))
        return [number.real, number.imag]

    def _store(self, values: Sequence[ir.Value], pointers: Sequence[ir.Value]) -> None:
        for value, pointer in zip(values, pointers, strict=True):
            llvm.store(value, pointer, alignment=element_bytes(self.block.element))
