"""Build the code for one block of a product's result.

For each stretch of the depth, a block packs its part of the right operand. That stays in the cache while
bands of rows go by, and a finished band goes through the epilogue at once.
"""

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.products import microkernel
from meshdsl.lowering.products.axes import (
    Axis,
    count,
    flat,
    is_one_run,
    merged,
    moved,
    moved_through,
    of_operand,
    tabulate,
)
from meshdsl.lowering.products.bands import Attached, Band
from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.carries import Carry
from meshdsl.lowering.products.contractions import LEFT, RESULT, RIGHT, Contraction
from meshdsl.lowering.products.k_blocking import Stretches
from meshdsl.lowering.products.microkernel import BAND
from meshdsl.lowering.products.panels import Slab, pack, scale
from meshdsl.lowering.products.prefetch import CAPACITY, Lookahead
from meshdsl.mlir.build import convert_float, integer
from meshdsl.mlir.control import each_branch, for_loop, if_then, tile_length, tile_loop
from meshdsl.mlir.indices import Index, ceil_div, index, is_less, minus, plus, quotient, remainder, times
from meshdsl.mlir.memrefs import allocate, element_bytes

_STACK_BYTES = 2**15


class Block:
    def __init__(self, product: Contraction, blocking: Blocking, number: Index) -> None:
        self._product, self._blocking = product, blocking
        self._top, column, starts = self._locate(number)
        self._rows = tile_length(self._top, count(product.rows), blocking.rows)
        self._columns = tile_length(column, product.columns.size, blocking.columns)
        self._memory = [flat(*each) for each in zip(product.operands, starts, strict=True)]

        self._allocated: list[ir.Value] = []
        self._left_rows, self._result_rows = self._table(BAND), self._table(BAND)
        self._left_depth = self._table(blocking.depth)
        self._lines = self._table(CAPACITY)
        self._right = Stretches(
            product,
            blocking,
            self._memory[RIGHT],
            self._columns,
            bands=ceil_div(self._rows, BAND),
            to_next_block=minus(self._locate(plus(number, 1))[2][RIGHT], starts[RIGHT]),
            buffer=self._scratch(blocking.stretches * blocking.depth * blocking.columns, product.element),
            table=self._table(blocking.depth),
        )
        self._packed_left = self._dense_result = None
        # Rows that lie side by side are far apart in depth, where they would compete for a few cache sets.
        # A narrow type is widened as it is packed, and factors are applied there.
        if is_one_run(LEFT, product.rows) or product.is_narrow(LEFT) or product.factors[LEFT]:
            self._packed_left = (
                self._scratch(blocking.depth * BAND, product.element),
                self._table(blocking.depth),
            )
            tabulate(self._left_rows, [Axis(BAND, (1,))], 0, BAND)
            tabulate(self._packed_left[1], [Axis(blocking.depth, (BAND,))], 0, blocking.depth)
        if not is_one_run(RESULT, [product.columns]):
            self._dense_result = self._scratch(BAND * blocking.columns, product.element)
            tabulate(self._result_rows, [Axis(BAND, (blocking.columns,))], 0, BAND)

    def build(self, prologue: Attached | None, epilogue: Attached | None, *, overwrites: bool) -> None:
        product = self._product
        carry = Carry.of(product, self._blocking, self._rows)
        with tile_loop(count(product.depth), self._blocking.depth) as (done, depth):
            tabulate(self._left_depth, of_operand(LEFT, product.depth), done, depth)
            is_last = is_less(minus(count(product.depth), 1), plus(done, depth))
            with tile_loop(self._rows, BAND) as (skipped, rows):
                band = Band(product, self._memory, plus(self._top, skipped), rows, self._columns)
                self._right.advance(done, quotient(skipped, BAND))
                if prologue:
                    with if_then(is_less(done, 1)):
                        band.apply(prologue)
                ahead = Lookahead(self._lines)
                self._right.list_next(ahead, done, quotient(skipped, BAND))
                self._list_left(ahead, band, done, depth)
                self._list_neighbours(ahead, band, prologue, epilogue)
                adds = is_less(0 if overwrites else -1, done)
                adds = arith.andi(adds, carry.continues(done)) if carry else adds
                self._multiply(band, self._right.panels(done), depth, adds, ahead)
                if carry:
                    carry.collect(band, skipped, plus(done, depth))
                if epilogue:
                    with if_then(is_last):
                        band.apply(epilogue)
        for buffer in [*self._allocated, *(carry.states.buffers if carry else ())]:
            memref.dealloc(buffer)

    def _locate(self, number: Index) -> tuple[Index, Index, list[Index]]:
        """A block's first row and column, and each operand's offset for its batch and that column."""
        product, (_, down, across) = self._product, self._blocking.grid(self._product)
        column, strip = times(remainder(number, across), self._blocking.columns), quotient(number, across)
        starts = moved_through(product.starts, product.batch, quotient(strip, down))
        return (
            times(remainder(strip, down), self._blocking.rows),
            column,
            moved(starts, product.columns, column),
        )

    def _multiply(self, band: Band, panels: ir.Value, depth: Index, adds: ir.Value, ahead: Lookahead) -> None:
        left = self._memory[LEFT], self._left_depth
        if self._packed_left:
            self._pack_left(band, depth, self._packed_left[0])
            if factors := self._product.factors[LEFT]:
                scale(self._packed_left[0], times(depth, BAND), factors)
            left = self._packed_left
        else:
            tabulate(self._left_rows, of_operand(LEFT, self._product.rows), band.top, band.rows)
        if self._dense_result is None:
            tabulate(self._result_rows, of_operand(RESULT, self._product.rows), band.top, band.rows)
        call = microkernel.Call(
            *left,
            self._left_rows,
            panels,
            result=self._memory[RESULT] if self._dense_result is None else self._dense_result,
            result_rows=self._result_rows,
            adds=adds if self._dense_result is None else arith.constant(integer(1), 0),
            rows=index(band.rows),
            columns=index(band.columns),
            depth=index(depth),
            lines=self._lines,
            line_count=index(ahead.length),
        )
        microkernel.multiply(self._blocking.tile, call)
        if self._dense_result is not None:
            for is_added in each_branch(adds):
                band.scatter((self._dense_result, self._blocking.columns), adds=is_added)

    def _pack_left(self, band: Band, depth: Index, panel: ir.Value) -> None:
        down = merged(of_operand(LEFT, self._product.rows))
        if len(down) == 1:
            memory, [stride] = flat(self._memory[LEFT], moved([0], down[0], band.top)[0]), down[0].strides
            is_deep = is_one_run(LEFT, self._product.depth)
            pack(Slab(memory, self._left_depth, stride, depth, band.rows, is_deep), panel, BAND, depth)
            return
        with for_loop(0, band.rows) as row:
            memory = flat(self._memory[LEFT], moved_through([0], down, plus(band.top, row))[0])
            with for_loop(0, depth) as k:
                value = memref.load(memory, [memref.load(self._left_depth, [k])])
                memref.store(convert_float(value, self._product.element), panel, [plus(times(k, BAND), row)])

    def _list_left(self, ahead: Lookahead, band: Band, done: Index, depth: Index) -> None:
        """Its next band."""
        product = self._product
        deep, down = (merged(of_operand(LEFT, axes)) for axes in (product.depth, product.rows))
        if len(deep) == len(down) == 1:
            [start] = moved(moved([0], deep[0], done), down[0], plus(band.top, BAND))
            ahead.add(self._memory[LEFT], start, [Axis(depth, deep[0].strides), Axis(BAND, down[0].strides)])

    def _list_neighbours(
        self, ahead: Lookahead, band: Band, prologue: Attached | None, epilogue: Attached | None
    ) -> None:
        """What is touched between this call of the micro-kernel and the next, which fetches its own tiles."""
        product, across = self._product, Axis(band.columns, self._product.columns.strides)
        wanted = [(each, plus(band.top, BAND)) for each in (prologue.operands if prologue else ())]
        wanted += [(each, band.top) for each in (RESULT, *(epilogue.operands if epilogue else ()))]
        seen = set() if prologue or self._dense_result is not None else {product.operands[RESULT]}
        for operand, top in wanted:
            if product.operands[operand] not in seen:
                seen.add(product.operands[operand])
                down = merged(of_operand(operand, product.rows))
                sides = [Axis(band.rows, down[-1].strides), across.only(operand)]
                ahead.add(self._memory[operand], moved_through([0], down, top)[0], sides)

    def _table(self, size: int) -> ir.Value:
        return self._scratch(size, ir.IndexType.get())

    def _scratch(self, size: int, element: ir.Type) -> ir.Value:
        if size * element_bytes(element) <= _STACK_BYTES:
            return flat(allocate([size], element, on_stack=True))
        self._allocated.append(allocate([size], element))
        return flat(self._allocated[-1])
