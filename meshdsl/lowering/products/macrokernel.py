"""The macro-kernel: the loops around the micro-kernel that compute one block of a product's result.

For each K block, it packs its part of the right operand. That stays in the cache while the row blocks go by.
A finished row block goes through the epilogue at once.
"""

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.products import microkernel
from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.contractions import LEFT, RESULT, RIGHT, Contraction
from meshdsl.lowering.products.deep_sums import DeepSums
from meshdsl.lowering.products.k_blocking import PackedRight
from meshdsl.lowering.products.microkernel import ROW_BLOCK
from meshdsl.lowering.products.packing import PackSource, pack, scale
from meshdsl.lowering.products.prefetch import CAPACITY, PrefetchList
from meshdsl.lowering.products.row_blocks import FusedOp, RowBlock
from meshdsl.lowering.products.strided_loops import (
    StridedLoop,
    advance,
    advance_nest,
    collapsed,
    count,
    flat,
    is_contiguous,
    of_operand,
    store_offsets,
)
from meshdsl.mlir.build import convert_float, integer
from meshdsl.mlir.control import each_branch, for_loop, if_then, tile_length, tile_loop
from meshdsl.mlir.indices import Index, ceil_div, index, is_less, minus, plus, quotient, remainder, times
from meshdsl.mlir.memrefs import allocate, element_bytes

_STACK_BYTES = 2**15


class MacroKernel:
    def __init__(self, product: Contraction, blocking: Blocking, number: Index) -> None:
        self._product, self._blocking = product, blocking
        self._top, column, starts = self._locate(number)
        self._rows = tile_length(self._top, count(product.rows), blocking.rows)
        self._columns = tile_length(column, product.columns.size, blocking.columns)
        self._memory = [flat(*each) for each in zip(product.operands, starts, strict=True)]

        self._allocated: list[ir.Value] = []
        self._left_rows, self._result_rows = self._table(ROW_BLOCK), self._table(ROW_BLOCK)
        self._left_depth = self._table(blocking.depth)
        self._lines = self._table(CAPACITY)
        self._right = PackedRight(
            product,
            blocking,
            self._memory[RIGHT],
            self._columns,
            row_blocks=ceil_div(self._rows, ROW_BLOCK),
            to_next_block=minus(self._locate(plus(number, 1))[2][RIGHT], starts[RIGHT]),
            buffer=self._scratch(blocking.k_blocks * blocking.depth * blocking.columns, product.element),
            table=self._table(blocking.depth),
        )
        self._packed_left = self._dense_result = None
        # With unit stride between rows, the stride in K is large, and would thrash a few cache sets.
        # A narrow type is widened as it is packed, and factors are applied there.
        if is_contiguous(LEFT, product.rows) or product.is_narrow(LEFT) or product.factors[LEFT]:
            panel = self._scratch(blocking.depth * ROW_BLOCK, product.element)
            self._packed_left = panel, (offsets := self._table(blocking.depth))
            store_offsets(self._left_rows, [StridedLoop(ROW_BLOCK, (1,))], 0, ROW_BLOCK)
            store_offsets(offsets, [StridedLoop(blocking.depth, (ROW_BLOCK,))], 0, blocking.depth)
        if not is_contiguous(RESULT, [product.columns]):
            self._dense_result = self._scratch(ROW_BLOCK * blocking.columns, product.element)
            store_offsets(self._result_rows, [StridedLoop(ROW_BLOCK, (blocking.columns,))], 0, ROW_BLOCK)

    def build(self, prologue: FusedOp | None, epilogue: FusedOp | None, *, overwrites: bool) -> None:
        product = self._product
        deep_sums = DeepSums.of(product, self._blocking, self._rows)
        with tile_loop(count(product.depth), self._blocking.depth) as (done, depth):
            store_offsets(self._left_depth, of_operand(LEFT, product.depth), done, depth)
            is_last = is_less(minus(count(product.depth), 1), plus(done, depth))
            with tile_loop(self._rows, ROW_BLOCK) as (skipped, rows):
                block = RowBlock(product, self._memory, plus(self._top, skipped), rows, self._columns)
                self._right.pack_ahead(done, quotient(skipped, ROW_BLOCK))
                if prologue:
                    with if_then(is_less(done, 1)):
                        block.apply(prologue)
                prefetches = PrefetchList(self._lines)
                self._right.prefetch_next(prefetches, done, quotient(skipped, ROW_BLOCK))
                self._prefetch_left(prefetches, block, done, depth)
                self._prefetch_fused_operands(prefetches, block, prologue, epilogue)
                adds = is_less(0 if overwrites else -1, done)
                adds = arith.andi(adds, deep_sums.continues(done)) if deep_sums else adds
                self._multiply(block, self._right.panels(done), depth, adds, prefetches)
                if deep_sums:
                    deep_sums.flush(block, skipped, plus(done, depth))
                if epilogue:
                    with if_then(is_last):
                        block.apply(epilogue)
        for buffer in [*self._allocated, *(deep_sums.states.buffers if deep_sums else ())]:
            memref.dealloc(buffer)

    def _locate(self, number: Index) -> tuple[Index, Index, list[Index]]:
        """A block's first row and column, and each operand's offset for its batch and that column."""
        product, (_, down, across) = self._product, self._blocking.grid(self._product)
        column, strip = times(remainder(number, across), self._blocking.columns), quotient(number, across)
        starts = advance_nest(product.starts, product.batch, quotient(strip, down))
        top = times(remainder(strip, down), self._blocking.rows)
        return top, column, advance(starts, product.columns, column)

    def _multiply(
        self, block: RowBlock, panels: ir.Value, depth: Index, adds: ir.Value, prefetches: PrefetchList
    ) -> None:
        left = self._memory[LEFT], self._left_depth
        if self._packed_left:
            self._pack_left(block, depth, self._packed_left[0])
            if factors := self._product.factors[LEFT]:
                scale(self._packed_left[0], times(depth, ROW_BLOCK), factors)
            left = self._packed_left
        else:
            store_offsets(self._left_rows, of_operand(LEFT, self._product.rows), block.top, block.rows)
        if self._dense_result is None:
            store_offsets(self._result_rows, of_operand(RESULT, self._product.rows), block.top, block.rows)
        call = microkernel.MicrokernelCall(
            *left,
            self._left_rows,
            panels,
            result=self._memory[RESULT] if self._dense_result is None else self._dense_result,
            result_rows=self._result_rows,
            adds=adds if self._dense_result is None else arith.constant(integer(1), 0),
            rows=index(block.rows),
            columns=index(block.columns),
            depth=index(depth),
            lines=self._lines,
            line_count=index(prefetches.length),
        )
        microkernel.multiply(self._blocking.tile, call)
        if self._dense_result is not None:
            for is_added in each_branch(adds):
                block.scatter((self._dense_result, self._blocking.columns), adds=is_added)

    def _pack_left(self, block: RowBlock, depth: Index, panel: ir.Value) -> None:
        down = collapsed(of_operand(LEFT, self._product.rows))
        if len(down) == 1:
            memory, [stride] = flat(self._memory[LEFT], advance([0], down[0], block.top)[0]), down[0].strides
            is_contiguous_in_k = is_contiguous(LEFT, self._product.depth)
            source = PackSource(memory, self._left_depth, stride, depth, block.rows, is_contiguous_in_k)
            pack(source, panel, ROW_BLOCK, depth)
            return
        with for_loop(0, block.rows) as row:
            memory = flat(self._memory[LEFT], advance_nest([0], down, plus(block.top, row))[0])
            with for_loop(0, depth) as k:
                value = memref.load(memory, [memref.load(self._left_depth, [k])])
                value = convert_float(value, self._product.element)
                memref.store(value, panel, [plus(times(k, ROW_BLOCK), row)])

    def _prefetch_left(self, prefetches: PrefetchList, block: RowBlock, done: Index, depth: Index) -> None:
        """Lists the left operand's next row block."""
        product = self._product
        deep, down = (collapsed(of_operand(LEFT, axes)) for axes in (product.depth, product.rows))
        if len(deep) == len(down) == 1:
            [start] = advance(advance([0], deep[0], done), down[0], plus(block.top, ROW_BLOCK))
            sides = [StridedLoop(depth, deep[0].strides), StridedLoop(ROW_BLOCK, down[0].strides)]
            prefetches.add(self._memory[LEFT], start, sides)

    def _prefetch_fused_operands(
        self, prefetches: PrefetchList, block: RowBlock, prologue: FusedOp | None, epilogue: FusedOp | None
    ) -> None:
        """Lists what is touched between two calls of the micro-kernel, which prefetches its own tiles."""
        product, across = self._product, StridedLoop(block.columns, self._product.columns.strides)
        wanted = [(each, plus(block.top, ROW_BLOCK)) for each in (prologue.operands if prologue else ())]
        wanted += [(each, block.top) for each in (RESULT, *(epilogue.operands if epilogue else ()))]
        seen = set() if prologue or self._dense_result is not None else {product.operands[RESULT]}
        for operand, top in wanted:
            if product.operands[operand] not in seen:
                seen.add(product.operands[operand])
                down = collapsed(of_operand(operand, product.rows))
                sides = [StridedLoop(block.rows, down[-1].strides), across.only(operand)]
                prefetches.add(self._memory[operand], advance_nest([0], down, top)[0], sides)

    def _table(self, size: int) -> ir.Value:
        return self._scratch(size, ir.IndexType.get())

    def _scratch(self, size: int, element: ir.Type) -> ir.Value:
        if size * element_bytes(element) <= _STACK_BYTES:
            return flat(allocate([size], element, on_stack=True))
        self._allocated.append(allocate([size], element))
        return flat(self._allocated[-1])
