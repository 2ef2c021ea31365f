"""What happens to a band of a product's rows while it is still in the cache."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.building.iterations import compute
from meshdsl.lowering.building.structured import Structured
from meshdsl.lowering.building.vector_transpose import Matrix, transpose
from meshdsl.lowering.products.axes import flat, merged, moved, runs
from meshdsl.lowering.products.contractions import RESULT, Contraction
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import Index, index, known, plus, times


class Attached(NamedTuple):
    """An elementwise op that runs band by band, and which of the product's operands are its memrefs."""

    op: Structured
    operands: range


@dataclass(frozen=True)
class Band:
    product: Contraction
    memory: list[ir.Value]
    """Each operand, from the band's batch and first column on."""
    top: Index
    rows: Index
    columns: Index

    def scatter(self, source: Matrix, *, adds: bool) -> None:
        """Move it from a dense matrix into a result whose columns aren't side by side."""
        down, result = merged([axis.only(RESULT) for axis in self.product.rows]), self.memory[RESULT]
        if known(down[-1].strides[0]) == 1:
            with runs(down, self.top, self.rows) as (before, length, [start]):
                part = flat(source[0], times(before, source[1])), source[1]
                target = flat(result, start), self.product.columns.strides[RESULT]
                transpose(part, target, length, self.columns, adds=adds)
            return
        with self.elements([RESULT]) as (row, column, [place]):
            value = memref.load(source[0], [index(plus(times(row, source[1]), column))])
            memref.store(arith.addf(memref.load(*place), value) if adds else value, *place)

    def apply(self, attached: Attached) -> None:
        with self.elements(attached.operands) as (_, _, places):
            stored = iter(places)
            elements = [
                memref.load(*next(stored)) if isinstance(each.value.type, ir.MemRefType) else each.value
                for each in attached.op.accesses
            ]
            memref.store(*compute(attached.op, {}, elements), *places[-1])

    @contextmanager
    def elements(
        self, operands: Sequence[int]
    ) -> Iterator[tuple[Index, Index, list[tuple[ir.Value, list[ir.Value]]]]]:
        """Loop over each row and column, and their place in each operand, in an order that suits the last."""
        down = merged([axis.only(*operands) for axis in self.product.rows])
        across = self.product.columns.only(*operands)
        with runs(down, self.top, self.rows) as (before, length, start), ExitStack() as nest:
            if known(down[-1].strides[-1]) == 1:
                column, row = (nest.enter_context(for_loop(0, size)) for size in (self.columns, length))
            else:
                row, column = (nest.enter_context(for_loop(0, size)) for size in (length, self.columns))
            offsets = zip(operands, moved(moved(start, down[-1], row), across, column), strict=True)
            yield plus(before, row), column, [(self.memory[each], [index(at)]) for each, at in offsets]
