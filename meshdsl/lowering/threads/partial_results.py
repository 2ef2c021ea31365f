"""Parallel reductions: each chunk accumulates a partial result, and those are combined in their order."""

import math

from mlir import ir
from mlir.dialects import arith, linalg, memref

from meshdsl.lowering.kernels.argmax import EXTREMA
from meshdsl.lowering.kernels.reductions import OF_SUBTOTALS
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.mlir.build import copy_into, create, mark, reduce_layers
from meshdsl.mlir.memrefs import element_bytes, subview
from meshdsl.mlir.traversal import body, producer, users

_IDENTITIES = {"arith.addf": -0.0, "arith.mulf": 1.0, "arith.addi": 0, "arith.muli": 1, "arith.xori": 0}
_IDEMPOTENT = (*EXTREMA, "arith.andi", "arith.ori")
"""With these combiners, every chunk may start from the output's contents."""
_STACK_BYTES = 2**17


def max_partial_results(op: LinalgOp) -> int:
    """How many fit on the stack. It is 0 for an op whose terms must be taken in order."""
    types = [output.value.type for output in op.outputs]
    if not all(_combiners(op)) or not all(type.has_static_shape for type in types):
        return 0
    if not all(set(output.loops).isdisjoint([None, *op.reductions]) for output in op.outputs):
        return 0
    return _STACK_BYTES // max(sum(math.prod(x.shape) * element_bytes(x.element_type) for x in types), 1)


def _combiners(op: LinalgOp) -> list[ir.Operation | None]:
    """For each output, the op that combines a term with it, if nothing else uses the accumulator."""
    free = floats.allowed(op.op, floats.REASSOCIATE)
    found = []
    for total, value in zip(op.output_arguments, op.yielded, strict=True):
        combiner = producer(value, *_IDENTITIES, *_IDEMPOTENT)
        is_only_use = combiner is not None and users(total) == [combiner] and len(users(value)) == 1
        found.append(combiner if is_only_use and (free or not isinstance(value.type, ir.FloatType)) else None)
    return found


class PartialResults:
    def __init__(self, op: LinalgOp, limit: int) -> None:
        self._op = op
        self._combiners = [each.name for each in _combiners(op) if each]
        self._outputs = [output.value for output in op.outputs]
        self._stacks = [
            memref.alloca(ir.MemRefType.get([limit, *each.type.shape], each.type.element_type), [], [])
            for each in self._outputs
        ]

    def redirect(self, chunk: ir.Value) -> None:
        """Makes the op accumulate in this chunk's partial results."""
        with ir.InsertionPoint(self._op.op):
            for at, (output, stack) in enumerate(zip(self._outputs, self._stacks, strict=True)):
                own = self._op.op.operands[len(self._op.inputs) + at] = _layer(stack, chunk)
                if self._combiners[at] in _IDEMPOTENT:
                    copy_into(output, own)
                else:
                    identity = arith.constant(own.type.element_type, _IDENTITIES[self._combiners[at]])
                    linalg.fill_builtin_region(linalg.FillOp([], [identity], [own]).operation)

    def combine(self, chunks: ir.Value) -> None:
        for output, stack, name in zip(self._outputs, self._stacks, self._combiners, strict=True):
            _accumulate(subview(stack, [0] * stack.type.rank, [chunks, *output.type.shape]), output, name)


def _layer(stack: ir.Value, number: ir.Value) -> ir.Value:
    _, *shape = stack.type.shape
    return subview(stack, [number, *[0] * len(shape)], [1, *shape], [False, *[True] * len(shape)])


def _accumulate(terms: ir.Value, totals: ir.Value, combiner: str) -> None:
    op, element = reduce_layers([terms], [totals]), totals.type.element_type
    mark(op, OF_SUBTOTALS)
    with ir.InsertionPoint(body(op)):
        linalg.YieldOp([create(combiner, list(body(op).arguments)[::-1], [element]).result])
