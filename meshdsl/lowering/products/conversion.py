"""Lower products and convolutions on memrefs to the micro-kernel, with the ops before and after them."""

from contextlib import ExitStack
from functools import reduce

from mlir import ir

from meshdsl.lowering.building.outlining import outline
from meshdsl.lowering.building.structured import Access, Structured, structured_ops
from meshdsl.lowering.kernels.neighbours import delay_releases, epilogue_of, prologue_of, zero_fill_before
from meshdsl.lowering.products.axes import count
from meshdsl.lowering.products.bands import Attached
from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.blocks import Block
from meshdsl.lowering.products.contractions import contraction_of, is_contraction
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.threads.tasks import has_threads, mark_parallel
from meshdsl.mlir.control import execute_region, for_loop, if_else
from meshdsl.mlir.indices import is_less, known, times
from meshdsl.mlir.traversal import body

_WORTH_SHARING = 2**20
"""So many multiplications take longer than waking a thread."""


def lower_products(module: ir.Operation) -> None:
    if not floats.allowed(module, floats.REASSOCIATE, floats.CONTRACT):
        return
    found = [op for op in structured_ops(module) if not op.may_overlap and is_contraction(op)]
    for number, op in enumerate(found, len(body(module).operations)):
        _lower(module, op, f"meshdsl_product_{number}")


def _lower(module: ir.Operation, op: Structured, name: str) -> None:
    fill, epilogue = zero_fill_before(op), epilogue_of(op)
    prologue = None if fill else prologue_of(op, epilogue)
    absorbed = [each for each in (fill, prologue and prologue.op, epilogue and epilogue.op) if each]
    first, last = (prologue or op).op, (epilogue or op).op
    if first != last:
        delay_releases(first, last)
    with ir.InsertionPoint(last), op.op.location, ExitStack() as nest:
        extras: list[Access] = []
        before, after = (_attach(each, op, extras) if each else None for each in (prologue, epilogue))
        product = contraction_of(op, extras)
        if known(depth := count(product.depth)) is None:
            some, none = if_else(is_less(0, depth))
            for each in absorbed:
                each.clone(ip=none)
            nest.enter_context(some)
        blocking = Blocking.choose(product)
        is_shared = has_threads(module) and (known(product.terms) or _WORTH_SHARING) >= _WORTH_SHARING
        if is_shared:
            blocking = blocking.for_threads(product)
        with for_loop(0, reduce(times, blocking.grid(product))) as number:
            if is_shared:
                mark_parallel(number)
            with ir.InsertionPoint.at_block_begin(body(region := execute_region())):
                Block(product, blocking, number).build(before, after, overwrites=bool(fill))
    for each in [op.op, *absorbed]:
        each.erase()
    outline(module, region, name, noalias=True)


def _attach(neighbour: Structured, op: Structured, extras: list[Access]) -> Attached:
    """Add its operands in memory to `extras`, as the product's loops reach them."""
    [result], first = op.outputs, len(op.accesses) + len(extras)
    shared = next(each for each in neighbour.accesses if each.value == result.value)
    subscripts = dict(zip(shared.loops, result.map.results, strict=True))
    loops = ir.AffineMap.get(len(op.loops), 0, [subscripts[loop] for loop in neighbour.loops])
    extras += [
        each.through(loops) for each in neighbour.accesses if isinstance(each.value.type, ir.MemRefType)
    ]
    return Attached(neighbour, range(first, len(op.accesses) + len(extras)))
