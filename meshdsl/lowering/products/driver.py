"""Lower products and convolutions on memrefs to the micro-kernel, with their prologues and epilogues."""

from contextlib import ExitStack
from functools import reduce

from mlir import ir

from meshdsl.lowering.kernels.prologue_epilogue import (
    delay_deallocs,
    epilogue_of,
    prologue_of,
    zero_fill_before,
)
from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.contractions import contraction_of, is_contraction
from meshdsl.lowering.products.macrokernel import MacroKernel
from meshdsl.lowering.products.row_blocks import FusedOp
from meshdsl.lowering.products.strided_loops import count
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.threads.parallel_loops import has_threads, mark_parallel
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, linalg_ops
from meshdsl.lowering.utils.outlining import outline
from meshdsl.mlir.control import execute_region, for_loop, if_else
from meshdsl.mlir.indices import is_less, known, times
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.traversal import body

_MIN_PARALLEL_TERMS = 2**20
"""So many multiplications take longer than waking a thread."""


def lower_products(module: ir.Operation) -> None:
    if not floats.allowed(module, floats.REASSOCIATE, floats.CONTRACT):
        return
    found = [op for op in linalg_ops(module) if not op.may_overlap and is_contraction(op)]
    for number, op in enumerate(found, len(body(module).operations)):
        _lower(module, op, f"meshdsl_product_{number}")


def _lower(module: ir.Operation, op: LinalgOp, name: str) -> None:
    fill, epilogue = zero_fill_before(op), epilogue_of(op)
    prologue = None if fill else prologue_of(op, epilogue)
    absorbed = [each for each in (fill, prologue and prologue.op, epilogue and epilogue.op) if each]
    first, last = (prologue or op).op, (epilogue or op).op
    if first != last:
        delay_deallocs(first, last)
    with ir.InsertionPoint(last), op.op.location, ExitStack() as nest:
        extras: list[OpOperand] = []
        before, after = (_fuse(each, op, extras) if each else None for each in (prologue, epilogue))
        product = contraction_of(op, extras)
        if known(depth := count(product.depth)) is None:
            some, none = if_else(is_less(0, depth))
            for each in absorbed:
                each.clone(ip=none)
            nest.enter_context(some)
        blocking = Blocking.choose(product)
        is_parallel = (
            has_threads(module) and (known(product.terms) or _MIN_PARALLEL_TERMS) >= _MIN_PARALLEL_TERMS
        )
        if is_parallel:
            blocking = blocking.for_threads(product)
        with for_loop(0, reduce(times, blocking.grid(product))) as number:
            if is_parallel:
                mark_parallel(number)
            with ir.InsertionPoint.at_block_begin(body(region := execute_region())):
                MacroKernel(product, blocking, number).build(before, after, overwrites=bool(fill))
    for each in [op.op, *absorbed]:
        each.erase()
    outline(module, region, name, noalias=True)


def _fuse(neighbour: LinalgOp, op: LinalgOp, extras: list[OpOperand]) -> FusedOp:
    """Appends the op's memref operands to `extras`, with maps in terms of the product's loops."""
    [result], first = op.outputs, len(op.accesses) + len(extras)
    shared = next(each for each in neighbour.accesses if each.value == result.value)
    subscripts = dict(zip(shared.loops, result.map.results, strict=True))
    loops = ir.AffineMap.get(len(op.loops), 0, [subscripts[loop] for loop in neighbour.loops])
    extras += [each.composed(loops) for each in neighbour.accesses if is_memref(each.value)]
    return FusedOp(neighbour, range(first, len(op.accesses) + len(extras)))
