"""Let each piece of a reduction accumulate on its own, and combine the pieces' results in their order."""

import math

from mlir import ir
from mlir.dialects import arith, linalg, memref

from meshdsl.lowering.building.structured import Structured
from meshdsl.lowering.kernels.reductions import OF_SUBTOTALS
from meshdsl.lowering.scalars import floats
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.indices import DYNAMIC
from meshdsl.mlir.memrefs import element_bytes
from meshdsl.mlir.traversal import body, producer, terminator, users

_IDENTITIES = {"arith.addf": -0.0, "arith.mulf": 1.0, "arith.addi": 0, "arith.muli": 1, "arith.xori": 0}
_IDEMPOTENT = [
    f"arith.{name}"
    for name in (
        "maximumf",
        "minimumf",
        "maxnumf",
        "minnumf",
        "maxsi",
        "minsi",
        "maxui",
        "minui",
        "andi",
        "ori",
    )
]
"""Every piece may start from what the output holds."""
_STACK_BYTES = 2**17


def most_partial_results(op: Structured) -> int:
    """How many fit on the stack. It is 0 for an op whose terms must be taken in turn."""
    kinds = [output.value.type for output in op.outputs]
    if not all(_combiners(op)) or not all(kind.has_static_shape for kind in kinds):
        return 0
    if not all(set(output.loops).isdisjoint([None, *op.reductions]) for output in op.outputs):
        return 0
    return _STACK_BYTES // max(sum(math.prod(x.shape) * element_bytes(x.element_type) for x in kinds), 1)


def _combiners(op: Structured) -> list[ir.Operation | None]:
    """For each output, the op that adds a term to it, if nothing else looks at the total."""
    free = floats.allowed(op.op, floats.REASSOCIATE)
    found = []
    totals = list(body(op.op).arguments)[len(op.inputs) :]
    for total, value in zip(totals, terminator(body(op.op)).operands, strict=True):
        combiner = producer(value, *_IDENTITIES, *_IDEMPOTENT)
        is_plain = combiner is not None and users(total) == [combiner] and len(users(value)) == 1
        found.append(combiner if is_plain and (free or not isinstance(value.type, ir.FloatType)) else None)
    return found


class PartialResults:
    def __init__(self, op: Structured, most: int) -> None:
        self._op = op
        self._combiners = [each.name for each in _combiners(op) if each]
        self._outputs = [output.value for output in op.outputs]
        self._stacks = [
            memref.alloca(ir.MemRefType.get([most, *each.type.shape], each.type.element_type), [], [])
            for each in self._outputs
        ]

    def redirect(self, piece: ir.Value) -> None:
        """Have the op accumulate in this piece's results."""
        with ir.InsertionPoint(self._op.op):
            for at, (output, stack) in enumerate(zip(self._outputs, self._stacks, strict=True)):
                own = self._op.op.operands[len(self._op.inputs) + at] = _layer(stack, piece)
                if self._combiners[at] in _IDEMPOTENT:
                    copy_into(output, own)
                else:
                    identity = arith.constant(own.type.element_type, _IDENTITIES[self._combiners[at]])
                    linalg.fill_builtin_region(linalg.FillOp([], [identity], [own]).operation)

    def combine(self, pieces: ir.Value) -> None:
        for output, stack, name in zip(self._outputs, self._stacks, self._combiners, strict=True):
            _accumulate(_first_layers(stack, pieces), output, name)


def _first_layers(stack: ir.Value, count: ir.Value) -> ir.Value:
    shape, (strides, _) = [DYNAMIC, *stack.type.shape[1:]], stack.type.get_strides_and_offset()
    kind = ir.MemRefType.get(shape, stack.type.element_type, ir.StridedLayoutAttr.get(0, strides))
    return memref.SubViewOp(kind, stack, [], [count], [], [0] * len(shape), shape, [1] * len(shape)).result


def _layer(stack: ir.Value, number: ir.Value) -> ir.Value:
    (_, *shape), ((_, *strides), _) = stack.type.shape, stack.type.get_strides_and_offset()
    kind = ir.MemRefType.get(shape, stack.type.element_type, ir.StridedLayoutAttr.get(DYNAMIC, strides))
    starts = [DYNAMIC, *[0] * len(shape)]
    return memref.SubViewOp(kind, stack, [number], [], [], starts, [1, *shape], [1] * len(starts)).result


def _accumulate(terms: ir.Value, totals: ir.Value, combiner: str) -> None:
    rank, element = totals.type.rank, totals.type.element_type
    subscripts = ir.AffineMap.get_identity(rank + 1), ir.AffineMap.get_minor_identity(rank + 1, rank)
    maps = ir.ArrayAttr.get(list(map(ir.AffineMapAttr.get, subscripts)))
    names = ["reduction", *["parallel"] * rank]
    kinds = ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{name}>") for name in names])
    op = linalg.GenericOp([], [terms], [totals], maps, kinds)
    op.attributes[OF_SUBTOTALS] = ir.UnitAttr.get()
    block = op.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(block):
        linalg.YieldOp([ir.Operation.create(combiner, [element], list(block.arguments)[::-1]).result])
