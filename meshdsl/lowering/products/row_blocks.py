"""Work on a block of a product's rows while it is in the cache: its prologue, epilogue and write-back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.products.contractions import RESULT, Contraction
from meshdsl.lowering.products.strided_loops import advance, collapsed, flat, of_operand, runs
from meshdsl.lowering.utils.iterations import inline_body
from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.lowering.utils.vector_transpose import Matrix, transpose
from meshdsl.mlir.control import loop_nest
from meshdsl.mlir.indices import Index, index, known, plus, times
from meshdsl.mlir.memrefs import is_memref


class FusedOp(NamedTuple):
    """An elementwise op that runs on each row block, and the positions of its memrefs in the product."""

    op: LinalgOp
    operands: range


@dataclass(frozen=True)
class RowBlock:
    product: Contraction
    memory: list[ir.Value]
    """Each operand as a flat memref, from the block's batch and first column on."""
    top: Index
    rows: Index
    columns: Index

    def scatter(self, source: Matrix, *, adds: bool) -> None:
        """Moves the block from a dense matrix into a result whose columns aren't contiguous."""
        down, result = collapsed(of_operand(RESULT, self.product.rows)), self.memory[RESULT]
        if known(down[-1].strides[0]) == 1:
            with runs(down, self.top, self.rows) as (before, length, [start]):
                part = flat(source[0], times(before, source[1])), source[1]
                target = flat(result, start), self.product.columns.strides[RESULT]
                transpose(part, target, length, self.columns, adds=adds)
            return
        with self.elements([RESULT]) as (row, column, [place]):
            value = memref.load(source[0], [index(plus(times(row, source[1]), column))])
            memref.store(arith.addf(memref.load(*place), value) if adds else value, *place)

    def apply(self, fused: FusedOp) -> None:
        with self.elements(fused.operands) as (_, _, places):
            stored = iter(places)
            elements = [
                memref.load(*next(stored)) if is_memref(each.value) else each.value
                for each in fused.op.accesses
            ]
            memref.store(*inline_body(fused.op, {}, elements), *places[-1])

    @contextmanager
    def elements(
        self, operands: Sequence[int]
    ) -> Iterator[tuple[Index, Index, list[tuple[ir.Value, list[ir.Value]]]]]:
        """Loops over rows and columns in the last operand's memory order, with each operand's address."""
        down = collapsed([axis.only(*operands) for axis in self.product.rows])
        across = self.product.columns.only(*operands)
        is_column_major = known(down[-1].strides[-1]) == 1
        with (
            runs(down, self.top, self.rows) as (before, length, start),
            loop_nest([self.columns, length] if is_column_major else [length, self.columns]) as indices,
        ):
            row, column = reversed(indices) if is_column_major else indices
            offsets = zip(operands, advance(advance(start, down[-1], row), across, column), strict=True)
            yield plus(before, row), column, [(self.memory[each], [index(at)]) for each, at in offsets]
