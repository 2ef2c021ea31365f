"""A list of the cache lines that are needed next, which the micro-kernel prefetches while it computes.

The hardware prefetcher doesn't foresee the jump to the next block, whose packing would wait for memory.
"""

import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm, memref, vector

from meshdsl.lowering.hardware import LINE_BYTES
from meshdsl.lowering.products.strided_loops import StridedLoop
from meshdsl.mlir.build import integer
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import Index, ceil_div, index, known, maximum, minimum, minus, plus, quotient, times
from meshdsl.mlir.memrefs import address, element_bytes

CAPACITY = 4096
_AT_ONCE = 8


class PrefetchList:
    def __init__(self, addresses: ir.Value) -> None:
        self.addresses = addresses
        self.length: Index = 0

    def add(self, memory: ir.Value, start: Index, sides: list[StridedLoop]) -> None:
        """Appends a matrix's lines, as far as there is room. One without a unit stride is left out."""
        outer, inner = sorted(sides, key=lambda side: known(side.strides[0]) == 1)
        if known(inner.strides[0]) != 1 or known(outer.strides[0]) == 0:
            return
        size = element_bytes(memory.type.element_type)
        lines = maximum(ceil_div(times(inner.size, size), LINE_BYTES), 1)
        runs = minimum(outer.size, quotient(minus(CAPACITY - _AT_ONCE, self.length), lines))
        first, step = address(memory, index(start)), times(outer.strides[0], size)
        type = ir.VectorType.get([_AT_ONCE], ir.IndexType.get())
        ramp = arith.constant(type, ir.DenseElementsAttr.get(np.arange(_AT_ONCE) * LINE_BYTES, type=type))
        with for_loop(0, runs) as run, for_loop(0, lines, _AT_ONCE) as line:
            place = vector.broadcast(type, index(plus(first, times(run, step), times(line, LINE_BYTES))))
            vector.store(
                arith.addi(place, ramp), self.addresses, [plus(self.length, times(run, lines), line)]
            )
        self.length = plus(self.length, times(runs, lines))


def fetch(addresses: ir.Value, position: Index) -> None:
    """Prefetches one of the lines to the L2 cache. A wrong address does no harm."""
    number = arith.index_cast(integer(64), memref.load(addresses, [index(position)]))
    llvm.intr_prefetch(llvm.inttoptr(llvm.PointerType.get(), number), 0, 2, 1)
