"""Vectorise a stencil along its rows, with each vector of the output in one cache line.

Most of the inputs' vectors then lie in one too. LLVM's vectoriser would start at the row's first element, and
every load would straddle two.
"""

from collections.abc import Iterable
from contextlib import ExitStack

from mlir import ir
from mlir.dialects import arith, memref, vector

from meshdsl.lowering.stencils.sweeps import BufferWindow, Sweep
from meshdsl.lowering.stencils.tile_sizes import fits_the_cache
from meshdsl.lowering.utils import vectors
from meshdsl.lowering.utils.deduplication import merge_equal_functions
from meshdsl.lowering.utils.linalg_ops import linalg_ops
from meshdsl.lowering.utils.outlining import outline
from meshdsl.mlir.build import create
from meshdsl.mlir.control import execute_region, for_loop, if_then
from meshdsl.mlir.indices import (
    DYNAMIC,
    Index,
    index,
    is_less,
    maximum,
    minimum,
    minus,
    plus,
    remainder,
    times,
)
from meshdsl.mlir.memrefs import element_bytes, metadata
from meshdsl.mlir.traversal import body

_VECTORISABLE = (
    *(f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "negf", "cmpf", "select")),
    *(f"arith.{name}" for name in ("maximumf", "minimumf", "maxnumf", "minnumf")),
    *(f"math.{name}" for name in ("sqrt", "absf", "fma", "copysign")),
)
_PREFETCH_BYTES = 2048


def align_stencils(module: ir.Operation) -> None:
    functions = []
    for number, op in enumerate(linalg_ops(module), len(body(module).operations)):
        sweep = None if op.may_overlap else Sweep.of(op.op)
        if sweep and sweep.is_stencil and _has_long_rows(sweep) and op.has_only(*_VECTORISABLE):
            with ir.InsertionPoint(op.op), op.op.location:
                loops = _RowVectoriser(sweep).build()
            op.op.erase()
            functions.append(outline(module, loops, f"meshdsl_stencil_{number}", noalias=False))
    merge_equal_functions(module, functions)


def _has_long_rows(sweep: Sweep) -> bool:
    along, element = sweep.outputs[0].loops[-1], sweep.outputs[0].buffer.type.element_type
    return (
        along is not None
        and str(element) in ("f32", "f64")
        and (sweep.op.static_size(along) or 2**31) >= 2 * vectors.lanes(element)
        and all(
            each.buffer.type.element_type == element
            and not isinstance(each.buffer.type.layout, ir.StridedLayoutAttr)
            and along not in each.loops[:-1]
            for each in sweep.windows
        )
    )


class _RowVectoriser:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._output = sweep, sweep.outputs[0]
        self._along, self._element = self._output.loops[-1] or 0, self._output.buffer.type.element_type
        self._strides = {each.buffer: metadata(each.buffer).strides for each in sweep.windows}
        self._prefetches = not fits_the_cache([sweep])
        # Of the windows that lie a fixed distance apart, the last meets each element first.
        self._leaders = {each.unshifted: each for each in sorted(sweep.windows, key=lambda each: each.shifts)}

    def build(self) -> ir.Operation:
        op = self._sweep.op
        sizes = [op.size(loop) for loop in op.loops]
        self._memory = {buffer: _flat(buffer) for buffer in self._strides}
        corners = {
            family: index(self._offset(family, (each.offset() for each in leader.subscripts)))
            for family, leader in self._leaders.items()
        }
        with ir.InsertionPoint.at_block_begin(body(whole := execute_region())), ExitStack() as nest:
            outer = [loop for loop in self._output.loops[:-1] if loop is not None]
            nest.enter_context(if_then(is_less(0, sizes[self._along])))
            at: dict[int | None, Index] = {
                loop: nest.enter_context(for_loop(0, sizes[loop])) for loop in outer
            }
            starts = {
                family: self._offset(family, [at.get(loop, 0) for loop in family.loops], corner)
                for family, corner in corners.items()
            }
            self._row(starts, sizes[self._along])
        return whole

    def _row(self, starts: dict[BufferWindow, Index], length: ir.Value) -> None:
        """Builds a masked vector at each end of a row, and whole vectors between."""
        element, lanes = self._element, vectors.lanes(self._element)
        address = memref.extract_aligned_pointer_as_index(self._memory[self._output.buffer])
        base = arith.divui(address, index(element_bytes(element)))
        skipped = remainder(plus(base, self._start(self._output, starts)), lanes)
        first = minus(0, skipped)
        inside = arith.andi(
            arith.xori(vectors.prefix_mask(element, skipped), vectors.prefix_mask(element, lanes)),
            vectors.prefix_mask(element, minimum(plus(length, skipped), lanes)),
        )
        self._vector(starts, first, inside)
        last = maximum(minus(length, remainder(plus(length, skipped), lanes)), plus(first, lanes))
        with for_loop(plus(first, lanes), last, lanes) as column:
            self._vector(starts, column, None)
        with if_then(is_less(last, length)):
            self._vector(starts, last, vectors.prefix_mask(element, minus(length, last)))

    def _start(self, window: BufferWindow, starts: dict[BufferWindow, Index]) -> Index:
        leader = self._leaders[window.unshifted]
        behind = (own - ahead for own, ahead in zip(window.shifts, leader.shifts, strict=True))
        return self._offset(window, behind, starts[window.unshifted])

    def _offset(self, window: BufferWindow, indices: Iterable[Index], start: Index = 0) -> Index:
        """The position in the window's flat buffer that lies these indices beyond `start`."""
        return plus(start, *map(times, indices, self._strides[window.buffer]))

    def _vector(self, starts: dict[BufferWindow, Index], column: Index, mask: ir.Value | None) -> None:
        sweep, block = self._sweep, body(self._sweep.op.op)
        for family in (each for each in starts if each.loops[-1] == self._along and self._prefetches):
            ahead = plus(starts[family], column, _PREFETCH_BYTES // element_bytes(self._element))
            memref.prefetch(self._memory[family.buffer], [index(ahead)], False, 3, True)
        values = {}
        windows = (*sweep.inputs, *sweep.outputs)
        for argument, window, access in zip(block.arguments, windows, sweep.op.accesses, strict=True):
            if window is None:
                values[argument] = self._broadcast(access.value)
                continue
            memory, start = self._memory[window.buffer], self._start(window, starts)
            if window.loops[-1] == self._along:
                values[argument] = vectors.load(memory, plus(start, column), mask)
            else:
                values[argument] = self._broadcast(memref.load(memory, [index(start)]))

        def widened(value: ir.Value) -> ir.Value:
            return values[value] if value in values else self._broadcast(value)

        *ops, last = block.operations
        for op in ops:
            attributes = {name: op.attributes[name] for name in op.attributes}
            types = [self._vector_type(op.result.type)]
            values[op.result] = create(op.name, list(map(widened, op.operands)), types, **attributes).result
        for window, value in zip(sweep.outputs, last.operands, strict=True):
            vectors.store(
                widened(value), self._memory[window.buffer], plus(self._start(window, starts), column), mask
            )

    def _broadcast(self, scalar: ir.Value) -> ir.Value:
        return vector.broadcast(self._vector_type(scalar.type), scalar)

    def _vector_type(self, element: ir.Type) -> ir.Type:
        return ir.VectorType.get([vectors.lanes(self._element)], element)


def _flat(buffer: ir.Value) -> ir.Value:
    """A 1-D view of a dense buffer. Its size is a dummy."""
    type = ir.MemRefType.get([DYNAMIC], buffer.type.element_type)
    return memref.reinterpret_cast(type, buffer, [], [index(0)], [], [0], [DYNAMIC], [1])
