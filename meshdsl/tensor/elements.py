"""Scalar expressions that read the elements of tensors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from meshdsl.scalar.expressions import READ, Apply, Scalar, Variable, apply, as_scalar, post_order, substitute
from meshdsl.tensor.ir import FunctionArgument, GenerateOp, Indices, TensorRef, Value


@cache
def variable(dim: int) -> Variable:
    return Variable("index", f"d{dim}")


def variables(count: int) -> Indices:
    """The loops of an op. All ops share them, so equal reads are the same scalar."""
    return tuple(map(variable, range(count)))


def read(value: Value, indices: Sequence[Scalar | int]) -> Scalar:
    if isinstance(value, GenerateOp) and value.inline:
        return evaluated(value.expression, indices)
    if isinstance(value, FunctionArgument) and value.symbol:
        return value.symbol
    return apply(READ, (value.ref, *map(as_scalar, indices)), value.element)


def evaluated(expression: Scalar, indices: Sequence[Scalar | int]) -> Scalar:
    """The expression with these indices for its `variables`."""
    pairs = zip(variables(len(indices)), map(as_scalar, indices), strict=True)
    return substitute(expression, {loop: index for loop, index in pairs if loop is not index})


def as_read(scalar: Scalar) -> tuple[Value, Indices] | None:
    if isinstance(scalar, Apply) and scalar.name == READ and isinstance(ref := scalar.operands[0], TensorRef):
        return ref.value, scalar.operands[1:]
    return None


def reads(expressions: Iterable[Scalar]) -> Iterator[tuple[Value, Indices]]:
    return filter(None, map(as_read, post_order(expressions)))


def tensors_in(expressions: Iterable[Scalar]) -> set[Value]:
    return {leaf.value for each in expressions for leaf in each.leaves if isinstance(leaf, TensorRef)}


def reads_arrays(expression: Scalar) -> bool:
    """Whether it reads a tensor that has dimensions."""
    return any(isinstance(leaf, TensorRef) and leaf.value.shape for leaf in expression.leaves)


def rewritten(expression: Scalar, change: Callable[[Scalar], Scalar]) -> Scalar:
    """Calls `change` on each op in the expression, after its operands have been changed."""
    done: dict[Scalar, Scalar] = {}
    for part in post_order([expression], lambda each: not isinstance(each, Apply)):
        assert isinstance(part, Apply)
        operands = tuple(done.get(each, each) for each in part.operands)
        done[part] = change(
            part
            if operands == part.operands
            else apply(part.name, operands, *part.types, attributes=part.attributes, position=part.position)
        )
    return done.get(expression, expression)
