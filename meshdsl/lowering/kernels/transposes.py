"""Tile an elementwise op that reads an input transposed.

Each tile of that input is first transposed, in registers, into a small buffer.
"""

from contextlib import ExitStack

from mlir import ir
from mlir.dialects import memref

from meshdsl.lowering.products.strided_loops import flat, offset_and_strides
from meshdsl.lowering.utils.iterations import inline_body, load, store
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, linear_terms
from meshdsl.lowering.utils.vector_transpose import transpose
from meshdsl.mlir.control import for_loop, loop_nest, tile_loop
from meshdsl.mlir.indices import index, plus, times
from meshdsl.mlir.memrefs import allocate

_ROWS, _COLUMNS = 32, 64
_SHORT = 8
_ELEMENTS = ("f32", "f64", "i32", "i64")


def transposed_loop(op: LinalgOp) -> int | None:
    """A loop along which an input is contiguous, and the output is not."""
    inner = op.outputs[0].loops[-1] if op.is_elementwise and op.loops else None
    if inner is None or (op.static_size(inner) or _SHORT) < _SHORT:
        return None
    long = (loop for loop in op.loops if loop != inner and (op.static_size(loop) or _SHORT) >= _SHORT)
    return next((loop for loop in long if any(_is_transposed(each, loop, inner) for each in op.inputs)), None)


def expand_in_tiles(op: LinalgOp, outer: int) -> None:
    inner = op.outputs[0].loops[-1]
    assert inner is not None
    with ir.InsertionPoint(op.op), op.op.location, ExitStack() as nest:
        buffers = {each: _tile_buffer(each) for each in op.inputs if _is_transposed(each, outer, inner)}
        sizes = list(map(op.trip_count, op.loops))
        at = {x: nest.enter_context(for_loop(0, sizes[x])) for x in op.loops if x not in (outer, inner)}
        top, rows = nest.enter_context(tile_loop(sizes[outer], _ROWS))
        left, columns = nest.enter_context(tile_loop(sizes[inner], _COLUMNS))
        for access, buffer in buffers.items():
            start, strides = offset_and_strides(access)
            corner = {**at, outer: top, inner: left}
            start = plus(start, *(times(x, strides[loop]) for loop, x in corner.items()))
            transpose((flat(access.value, start), strides[inner]), (buffer, _COLUMNS), columns, rows)
        row, column = nest.enter_context(loop_nest([rows, columns]))
        at |= {outer: index(plus(top, row)), inner: index(plus(left, column))}
        place = [index(plus(times(row, _COLUMNS), column))]
        elements = [memref.load(buffers[x], place) if x in buffers else load(x, at) for x in op.accesses]
        store(op, at, inline_body(op, at, elements))
    op.op.erase()


def _is_transposed(access: OpOperand, outer: int, inner: int) -> bool:
    type = access.value.type
    if not isinstance(type, ir.MemRefType) or str(type.element_type) not in _ELEMENTS or not type.rank:
        return False
    *others, last = (linear_terms(subscript) or {} for subscript in access.map.results)
    return (
        access.is_linear
        and type.get_strides_and_offset()[0][-1] == 1
        and last.get(outer) == 1
        and all(outer not in each for each in others)
        and any(inner in each for each in others)
    )


def _tile_buffer(access: OpOperand) -> ir.Value:
    return flat(allocate([_ROWS * _COLUMNS], access.value.type.element_type, on_stack=True))
