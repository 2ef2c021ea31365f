"""Turn contractions on memrefs into calls of BLAS.

One loop each serves as the product's rows, columns and depth. The others, such as a batch, stay loops
around the call.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith, cf, memref
from mlir.dialects import math as math_ops

from meshdsl.lowering.kernels.prologue_epilogue import zero_fill_before
from meshdsl.lowering.kernels.reduction_state import term_count
from meshdsl.lowering.products.contractions import loop_roles, scale_of
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand
from meshdsl.mlir.build import integer
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.control import for_loop, if_else
from meshdsl.mlir.indices import index, is_less, times
from meshdsl.mlir.memrefs import address

_ROW_MAJOR, _AS_STORED, _TRANSPOSED = 101, 111, 112
_LARGEST = 2**31 - 1
_DEEPEST_VECTOR = 128
"""`gemv` adds its terms sequentially, and beyond this depth is less accurate than a pairwise sum."""
_PREFIXES = {"f32": "s", "f64": "d"}


@dataclass(frozen=True)
class _Gemm:
    """`result[row, column] += left[row, depth] * right[depth, column]`. A matvec has no column."""

    left: OpOperand
    right: OpOperand
    result: OpOperand
    row: int
    column: int | None
    depth: int


def is_blas_product(op: LinalgOp) -> bool:
    """Whether the op adds scaled products of two inputs to its output, in a type that BLAS has."""
    return (
        scale_of(op) is not None
        and all(_is_plain(access) for access in op.accesses)
        and len({access.value.type.element_type for access in op.accesses}) == 1
        and bool((roles := loop_roles(op, *op.inputs)).rows or roles.columns)
    )


def call_blas(module: ir.Operation, op: LinalgOp) -> None:
    """Replace the op by calls if BLAS can take it."""
    if not is_blas_product(op) or (product := _as_gemm(op)) is None or (scale := scale_of(op)) is None:
        return
    if scale.factors and not floats.allowed(module, floats.MOVE_FACTORS):
        return
    outer = [loop for loop in op.loops if loop not in (product.row, product.column, product.depth)]
    # With no depth `gemv` leaves its result alone, so only `gemm` can stand in for a fill.
    writes_once = product.column is not None and all(loop in product.result.loops for loop in outer)
    conditions, depth = [], term_count(op)
    is_vector = product.column is None
    if is_vector and _DEEPEST_VECTOR < depth < math.inf:
        return
    fill = zero_fill_before(op) if writes_once and not scale.factors else None
    with ir.InsertionPoint(op.op), op.op.location, ExitStack() as nest:
        alpha = scale.build(product.result.value.type.element_type)
        if scale.factors:
            # Given 0, BLAS would skip the matrices and their NaNs. Given infinity, it would scale too late.
            conditions.append(math_ops.isnormal(alpha))
        if is_vector and depth == math.inf:
            conditions.append(is_less(reduce(times, map(op.size, op.reductions)), _DEEPEST_VECTOR + 1))
        if conditions:
            suits, otherwise = if_else(reduce(arith.andi, conditions))
            op.op.clone(ip=otherwise)
            nest.enter_context(suits)
        positions = {loop: nest.enter_context(for_loop(0, op.size(loop))) for loop in outer}
        _build_call(module, op, product, positions, alpha, beta=0.0 if fill else 1.0)
    op.op.erase()
    if fill:
        fill.erase()


def _is_plain(access: OpOperand) -> bool:
    """Whether each subscript is a different loop, or 0."""
    loops = [loop for loop in access.loops if loop is not None]
    zeros = sum(subscript == ir.AffineConstantExpr.get(0) for subscript in access.map.results)
    return isinstance(access.value.type, ir.ShapedType) and len(set(loops)) + zeros == len(access.loops)


def _as_gemm(op: LinalgOp) -> _Gemm | None:
    (left, right), [result] = op.inputs, op.outputs

    def best(loops: list[int], *users: OpOperand) -> int | None:
        """Prefers a loop along which its two operands are contiguous, then a long one."""

        def merit(loop: int) -> tuple[int, float]:
            return sum(_is_unit(each, loop) for each in users), op.static_size(loop) or math.inf

        return max((loop for loop in loops if op.static_size(loop) != 1), key=merit, default=None)

    roles = loop_roles(op, left, right)
    row, column = best(roles.rows, left, result), best(roles.columns, right, result)
    depth = best(roles.depth, left, right)
    if row is None or (column is not None and not _is_unit(result, column)):
        left, right, row, column = right, left, column, row
    if row is None or depth is None or not (_is_unit(left, row) or _is_unit(left, depth)):
        return None
    if column is None or (_is_unit(result, column) and (_is_unit(right, column) or _is_unit(right, depth))):
        return _Gemm(left, right, result, row, column, depth)
    return None


def _is_unit(access: OpOperand, loop: int) -> bool:
    strides, _ = access.value.type.get_strides_and_offset()
    return bool(strides[access.loops.index(loop)] == 1)


def _build_call(
    module: ir.Operation,
    op: LinalgOp,
    product: _Gemm,
    positions: dict[int, ir.Value],
    alpha: ir.Value,
    beta: float,
) -> None:
    def stride(access: OpOperand, loop: int) -> ir.Value:
        return memref.ExtractStridedMetadataOp(access.value).strides[access.loops.index(loop)]

    def start(access: OpOperand) -> ir.Value:
        skipped = index(0)
        for loop, position in positions.items():
            if loop in access.loops:
                skipped = arith.addi(skipped, arith.muli(position, stride(access, loop)))
        return address(access.value, skipped)

    def vector(access: OpOperand, loop: int) -> list[ir.Value]:
        # An empty array may have a stride of 0, which BLAS refuses.
        return [start(access), _int32(arith.maxsi(stride(access, loop), index(1)))]

    def flag(value: int) -> ir.Value:
        return arith.constant(integer(32), value)

    def matrix(access: OpOperand, rows: int, columns: int) -> tuple[ir.Value, list[ir.Value]]:
        major, minor = (rows, columns) if _is_unit(access, columns) else (columns, rows)
        leading = arith.maxsi(stride(access, major), arith.maxsi(op.size(minor), index(1)))
        return flag(_AS_STORED if major == rows else _TRANSPOSED), [start(access), _int32(leading)]

    element = product.result.value.type.element_type
    rows, depth = _int32(op.size(product.row)), _int32(op.size(product.depth))
    left_form, left = matrix(product.left, product.row, product.depth)
    if product.column is None:
        routine = "gemv"
        stored = [rows, depth] if _is_unit(product.left, product.depth) else [depth, rows]
        head = [left_form, *stored]
        right, result = vector(product.right, product.depth), vector(product.result, product.row)
    else:
        routine = "gemm"
        right_form, right = matrix(product.right, product.depth, product.column)
        _, result = matrix(product.result, product.row, product.column)
        head = [left_form, right_form, rows, _int32(op.size(product.column)), depth]
    name = f"scipy_cblas_{_PREFIXES[str(element)]}{routine}"
    arguments = [flag(_ROW_MAJOR), *head, alpha, *left, *right, arith.constant(element, beta), *result]
    call_external(module, name, arguments)


def _int32(value: ir.Value) -> ir.Value:
    fits = arith.cmpi(arith.CmpIPredicate.sle, value, index(_LARGEST))
    cf.assert_(fits, "a matrix product has a dimension of 2^31 or more, which BLAS can't take")
    return arith.index_cast(integer(32), value)
