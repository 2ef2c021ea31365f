"""Index arithmetic with constant folding: numbers that are known stay Python integers."""

from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith

DYNAMIC = -(2**63)
"""MLIR's `ShapedType::kDynamic`: in a static size, offset or stride, it stands for the next operand."""

Index: TypeAlias = int | ir.Value
"""A constant, or an SSA value of type `index`. MLIR's C++ calls this an `OpFoldResult`."""


def index(number: Index) -> ir.Value:
    """Materialises a constant, and passes a value through."""
    return arith.constant(ir.IndexType.get(), number) if isinstance(number, int) else number


def known(number: Index) -> int | None:
    return number if isinstance(number, int) else None


def static_shape(sizes: Sequence[Index]) -> list[int]:
    return [size if isinstance(size, int) else DYNAMIC for size in sizes]


def slice_arguments(
    offsets: Sequence[Index], sizes: Sequence[Index], strides: Sequence[Index]
) -> list[Sequence[Index]]:
    """The three dynamic and the three static lists that `tensor.extract_slice` and similar builders take."""
    lists = (offsets, sizes, strides)
    dynamic = [[each for each in numbers if not isinstance(each, int)] for numbers in lists]
    return [*dynamic, *map(static_shape, lists)]


def plus(*terms: Index) -> Index:
    constant = sum(each for each in terms if isinstance(each, int))
    values = [each for each in terms if not isinstance(each, int)]
    return reduce(arith.addi, values + ([index(constant)] if constant else [])) if values else constant


def minus(left: Index, right: Index) -> Index:
    return plus(left, -right) if isinstance(right, int) else arith.subi(index(left), right)


def times(left: Index, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return left * right
    if known(left) == 0 or known(right) == 0:
        return 0
    return left if known(right) == 1 else right if known(left) == 1 else arith.muli(index(left), index(right))


def quotient(left: Index, right: Index) -> Index:
    """Unsigned division. `remainder` and `ceil_div` are unsigned too."""
    if isinstance(left, int) and isinstance(right, int):
        return left // right
    return left if known(right) == 1 else arith.divui(index(left), index(right))


def remainder(left: Index, right: Index) -> Index:
    return 0 if known(right) == 1 else minus(left, times(quotient(left, right), right))


def ceil_div(left: Index, right: Index) -> Index:
    return quotient(plus(left, right, -1), right)


def minimum(left: Index, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return arith.minsi(index(left), index(right))


def maximum(left: Index, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return max(left, right)
    return arith.maxsi(index(left), index(right))


def is_less(left: Index, right: Index) -> ir.Value:
    return arith.cmpi(arith.CmpIPredicate.slt, index(left), index(right))


def is_equal(left: Index, right: Index) -> ir.Value:
    return arith.cmpi(arith.CmpIPredicate.eq, index(left), index(right))


def is_nonzero(number: Index) -> ir.Value:
    return arith.cmpi(arith.CmpIPredicate.ne, index(number), index(0))


def select(condition: ir.Value, then: Index, otherwise: Index) -> ir.Value:
    return arith.select(condition, index(then), index(otherwise))
