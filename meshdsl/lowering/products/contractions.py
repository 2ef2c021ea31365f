"""Recognise matrix products, batched products and convolutions, and classify their loops."""

from collections.abc import Container
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.products.strided_loops import StridedLoop, collapsed, count, offset_and_strides
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.sums import added_term
from meshdsl.lowering.utils import vectors
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand
from meshdsl.mlir.indices import Index, known
from meshdsl.mlir.traversal import body, is_invariant, producer

LEFT, RIGHT, RESULT = range(3)
"""The positions of a `Contraction`'s first operands. Those of its prologue and epilogue follow."""

_UNKNOWN = 2**62
"""Stands for a size or a stride that is known only at run time."""


@dataclass(frozen=True)
class Scale:
    """The loop-invariant factors of a product's term, where the source has put them."""

    is_negative: bool
    of_inputs: tuple[list[ir.Value], list[ir.Value]]
    """The factors of each input, in the order of their multiplications."""
    of_product: list[ir.Value]

    @property
    def factors(self) -> list[ir.Value]:
        return [*self.of_inputs[0], *self.of_inputs[1], *self.of_product]

    def build(self, element: ir.Type) -> ir.Value:
        """Multiplies all the factors into one, which can overflow where the source doesn't."""
        return reduce(arith.mulf, self.factors, arith.constant(element, -1.0 if self.is_negative else 1.0))


@dataclass(frozen=True)
class Contraction:
    """`result[batch, row, column] += left[batch, row, depth] * right[batch, depth, column]`"""

    operands: list[ir.Value]
    starts: list[Index]
    batch: list[StridedLoop]
    rows: list[StridedLoop]
    columns: StridedLoop
    depth: list[StridedLoop]
    factors: list[list[ir.Value]]
    """The scalars that multiply the left and the right operand's elements, in order."""

    @property
    def terms(self) -> Index:
        return count([*self.batch, *self.rows, self.columns, *self.depth])

    @property
    def element(self) -> ir.Type:
        return self.operands[RESULT].type.element_type

    def is_narrow(self, operand: int) -> bool:
        return bool(self.operands[operand].type.element_type != self.element)


class LoopRoles(NamedTuple):
    """A product's loops by the operands that use them: GEMM's batch, M, N and K."""

    batch: list[int]
    rows: list[int]
    columns: list[int]
    depth: list[int]


def loop_roles(op: LinalgOp, left: OpOperand, right: OpOperand) -> LoopRoles:
    """A loop that only one of the three operands uses has no role."""
    a, b, parallel = left.used_loops, right.used_loops, set(op.loops) - set(op.reductions)
    return LoopRoles(
        *map(sorted, (a & b & parallel, (a - b) & parallel, (b - a) & parallel, a & b - parallel))
    )


def scale_of(op: LinalgOp) -> Scale | None:
    """Matches a body of `total ± left * right` in f32 or f64, with any loop-invariant factors.

    The two inputs may be extended from a narrower type.
    """
    if len(op.inputs) != 2 or len(op.outputs) != 1 or not op.reductions:
        return None
    block = body(op.op)
    left, right, total = block.arguments
    update = producer(op.yielded[0], "arith.addf", "arith.subf")
    if update is None or update.block != block or str(total.type) not in ("f32", "f64"):
        return None
    if (term := added_term(update, total)) is None or not op.has_only("arith"):
        return None
    core, of_product = _unscaled(term, op.op)
    if (multiply := producer(core, "arith.mulf")) is None:
        return None
    sides = {_before_widening(x): factors for x, factors in (_unscaled(x, op.op) for x in multiply.operands)}
    if sides.keys() != {left, right} or (of_product and not floats.allowed(op.op, floats.MOVE_FACTORS)):
        return None
    return Scale(update.name == "arith.subf", (sides[left], sides[right]), of_product)


def _unscaled(value: ir.Value, op: ir.Operation) -> tuple[ir.Value, list[ir.Value]]:
    """Splits a value into its varying part and its loop-invariant factors, in their order."""
    multiply = None if is_invariant(value, op) else producer(value, "arith.mulf")
    for inner, factor in permutations(multiply.operands) if multiply else ():
        if is_invariant(factor, op):
            core, factors = _unscaled(inner, op)
            return core, [*factors, factor]
    return value, []


def _before_widening(value: ir.Value) -> ir.Value:
    widening = producer(value, "arith.extf")
    return widening.operands[0] if widening else value


def is_contraction(op: LinalgOp) -> bool:
    """Whether it is a sum of products, in which each input has loops that the other lacks."""
    if scale_of(op) is None or not all(access.is_linear for access in op.inputs):
        return False
    if not op.outputs[0].is_projected_permutation or 0 in map(op.static_size, op.loops):
        return False
    roles = loop_roles(op, *op.inputs)
    return all(any(op.static_size(loop) != 1 for loop in loops) for loops in (roles.rows, roles.columns))


def contraction_of(op: LinalgOp, extras: list[OpOperand]) -> Contraction:
    """Builds the sizes and strides of a contraction on memrefs, and of further operands in its loops."""
    accesses = [*op.accesses, *extras]
    starts, strides = zip(*map(offset_and_strides, accesses), strict=True)
    sizes = list(map(op.trip_count, op.loops))
    axes = {
        x: StridedLoop(sizes[x], tuple(each[x] for each in strides)) for x in op.loops if known(sizes[x]) != 1
    }

    def with_operands(order: list[int]) -> Contraction:
        def along(loops: Container[int]) -> list[StridedLoop]:
            return [axis.only(*order) for loop, axis in axes.items() if loop in loops]

        roles = loop_roles(op, accesses[order[0]], accesses[order[1]])
        # The left operand is read through a table of offsets, so it can be broadcast along rows.
        rows = set(op.loops).difference(roles.batch, roles.columns, op.reductions)
        *other_columns, columns = _sorted_by_stride(RESULT, along(roles.columns))
        return Contraction(
            [accesses[each].value for each in order],
            [starts[each] for each in order],
            _sorted_by_stride(RESULT, along(roles.batch) + other_columns),
            _sorted_by_stride(RESULT, along(rows)),
            columns,
            _sorted_by_stride(LEFT, along(op.reductions)) or [StridedLoop(1, (0,) * len(order))],
            _factors(op, *order[:2]),
        )

    rest = list(range(RESULT, len(accesses)))
    return min(map(with_operands, ([0, 1, *rest], [1, 0, *rest])), key=_cycles_per_term)


def _factors(op: LinalgOp, left: int, right: int) -> list[list[ir.Value]]:
    """The right operand is packed anyway, so it takes all the factors that may be moved."""
    scale, element = scale_of(op), op.outputs[0].value.type.element_type
    assert scale
    if scale.factors and floats.allowed(op.op, floats.MOVE_FACTORS):
        return [[], [scale.build(element)]]
    sign = [arith.constant(element, -1.0)] if scale.is_negative else []
    return [scale.of_inputs[left], [*scale.of_inputs[right], *sign]]


def _sorted_by_stride(operand: int, axes: list[StridedLoop]) -> list[StridedLoop]:
    """Sorts loops by falling stride in one operand, and collapses those that are contiguous."""

    def distance(axis: StridedLoop) -> int:
        stride = axis.strides[operand]
        return abs(stride) if isinstance(stride, int) else _UNKNOWN

    return collapsed(sorted(axes, key=distance, reverse=True))


def _cycles_per_term(product: Contraction) -> float:
    """A rough time for each multiplication, in which a vector instruction counts as 1."""
    rows, columns, depth = (
        known(count(axes)) or _UNKNOWN for axes in (product.rows, [product.columns], product.depth)
    )
    lanes = vectors.lanes(product.element)
    padded = -(-columns // lanes) * lanes
    arithmetic = padded / columns / lanes * (1 + 0.5 * lanes / min(padded, 4 * lanes))
    packing = 4 / lanes if known(product.columns.strides[RIGHT]) == 1 else 1
    scattering = 0 if known(product.columns.strides[RESULT]) == 1 else 3
    return arithmetic + packing / min(rows, 2048) + scattering / min(depth, 512)
