"""Build index arithmetic, loops and branches. Numbers that are known stay Python integers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from mlir import ir
from mlir.dialects import arith, scf

from meshdsl.mlir.index_values import Number, index


def known(number: Number) -> int | None:
    return number if isinstance(number, int) else None


def plus(*terms: Number) -> Number:
    constant = sum(each for each in terms if isinstance(each, int))
    values = [each for each in terms if not isinstance(each, int)]
    return reduce(arith.addi, values + ([index(constant)] if constant else [])) if values else constant


def minus(left: Number, right: Number) -> Number:
    return plus(left, -right) if isinstance(right, int) else arith.subi(index(left), right)


def times(left: Number, right: Number) -> Number:
    if isinstance(left, int) and isinstance(right, int):
        return left * right
    if known(left) == 0 or known(right) == 0:
        return 0
    return left if known(right) == 1 else right if known(left) == 1 else arith.muli(index(left), index(right))


def quotient(left: Number, right: Number) -> Number:
    """Of numbers that aren't negative, as is `remainder`."""
    if isinstance(left, int) and isinstance(right, int):
        return left // right
    return left if known(right) == 1 else arith.divui(index(left), index(right))


def remainder(left: Number, right: Number) -> Number:
    return 0 if known(right) == 1 else minus(left, times(quotient(left, right), right))


def pieces(total: Number, size: Number) -> Number:
    """How many pieces of this size it takes to cover the total."""
    return quotient(plus(total, size, -1), size)


def least(left: Number, right: Number) -> Number:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return arith.minsi(index(left), index(right))


def most(left: Number, right: Number) -> Number:
    if isinstance(left, int) and isinstance(right, int):
        return max(left, right)
    return arith.maxsi(index(left), index(right))


def is_less(left: Number, right: Number) -> ir.Value:
    return arith.cmpi(arith.CmpIPredicate.slt, index(left), index(right))


def choose(condition: ir.Value, then: Number, otherwise: Number) -> ir.Value:
    return arith.select(condition, index(then), index(otherwise))


def before_yield(block: ir.Block) -> ir.InsertionPoint:
    """End an empty block that yields nothing, and build inside it."""
    return ir.InsertionPoint(scf.YieldOp([], ip=ir.InsertionPoint(block)))


@contextmanager
def counting(first: Number, end: Number, step: Number = 1) -> Iterator[ir.Value]:
    loop = scf.ForOp(index(first), index(end), index(step))
    with before_yield(loop.body):
        yield loop.induction_variable


def carrying(
    first: Number,
    end: Number,
    start: Sequence[ir.Value],
    build: Callable[[ir.Value, list[ir.Value]], Sequence[ir.Value]],
    step: Number = 1,
) -> list[ir.Value]:
    """A loop in which `build` makes the next values of its position and the values so far."""
    loop = scf.ForOp(index(first), index(end), index(step), list(start))
    with ir.InsertionPoint(loop.body):
        scf.YieldOp(list(build(loop.induction_variable, list(loop.inner_iter_args))))
    return list(loop.results)


@contextmanager
def in_blocks(total: Number, size: Number) -> Iterator[tuple[Number, Number]]:
    """Loop over the start and the length of each block."""
    if isinstance(total, int) and isinstance(size, int) and 0 < total <= size:
        yield 0, total
        return
    with counting(0, total, size) as start:
        yield start, block_length(start, total, size)


def block_length(start: Number, total: Number, size: Number) -> Number:
    is_even = isinstance(total, int) and isinstance(size, int) and total % size == 0
    return size if is_even else least(size, minus(total, start))


def when(condition: ir.Value) -> ir.InsertionPoint:
    return before_yield(scf.IfOp(condition).then_block)


def branches(condition: ir.Value) -> tuple[ir.InsertionPoint, ir.InsertionPoint]:
    branch = scf.IfOp(condition, has_else=True)
    return before_yield(branch.then_block), before_yield(branch.else_block)
