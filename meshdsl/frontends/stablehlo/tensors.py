"""A tensor as the expression for its element at (d0, d1, …). Views and pointwise ops only rewrite that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from meshdsl.frontends.stablehlo.ops import Op, Shape
from meshdsl.scalar.expressions import (
    Apply,
    Scalar,
    Symbol,
    Variable,
    apply,
    as_scalar,
    post_order,
    substitute,
)
from meshdsl.scalar.linear import linear

EXTRACT = "tensor.extract"
_MOST_REPEATED_OPS = 8
"""How much arithmetic on indices alone is repeated in every user, rather than stored."""
LONGEST_INDEX_VECTOR = 8


@cache
def _dim(at: int) -> Variable:
    return Variable("index", f"d{at}")


def dims(count: int, start: int = 0) -> list[Scalar]:
    return [_dim(start + at) for at in range(count)]


def signless(element: str) -> str:
    return element.removeprefix("u")


def without_units(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def varies(scalar: Scalar) -> bool:
    return any(isinstance(leaf, Variable) for leaf in scalar.leaves)


def is_index_vector(concatenation: Op) -> bool:
    """Whether it only lines up a few integers, such as the components of a gather's subscripts."""
    dim, result = concatenation["dimension"], concatenation.result
    is_short = len(concatenation.operands) <= LONGEST_INDEX_VECTOR and result.element[0] in "iu"
    return is_short and all(part.shape[dim] == 1 for part in concatenation.operands)


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    expression: Scalar
    """Its integers are signless."""

    @classmethod
    def held_by(cls, symbol: Symbol, shape: Shape, element: str) -> "Tensor":
        return cls(shape, apply(EXTRACT, [symbol, *dims(len(shape))], element))

    @property
    def element(self) -> str:
        return self.expression.type

    @property
    def rank(self) -> int:
        return len(self.shape)

    def at(self, indices: Sequence[Scalar | int]) -> Scalar:
        pairs = zip(dims(self.rank), map(as_scalar, indices), strict=True)
        return substitute(self.expression, {dim: index for dim, index in pairs if dim is not index})

    def view(self, shape: Sequence[int], indices: Sequence[Scalar | int]) -> "Tensor":
        """The tensor whose element (d0, d1, …) is this one's at `indices`."""
        return Tensor(tuple(shape), self.at(indices))

    def squeezed(self, shape: Shape | None = None) -> "Tensor":
        """Without its dimensions of size 1, or with those of `shape` instead."""
        shape = without_units(self.shape) if shape is None else shape
        moving = (at for at, extent in zip(dims(len(shape)), shape, strict=True) if extent != 1)
        return self.view(shape, [0 if extent == 1 else next(moving) for extent in self.shape])

    @property
    def is_cheap(self) -> bool:
        """Whether each user may compute it again: it is one load, or a little arithmetic on indices."""
        parts = [
            each
            for each in post_order([self.expression], lambda part: not varies(part))
            if isinstance(each, Apply)
        ]
        if loads := [each for each in parts if each.name == EXTRACT]:
            return loads == [self.expression]
        return len(parts) <= _MOST_REPEATED_OPS and all(each.name.startswith("arith.") for each in parts)

    @property
    def is_strided(self) -> bool:
        """Whether it is a slice or a transposition of a stored tensor, which a product can read in place."""
        load = self.expression
        if not (isinstance(load, Apply) and load.name == EXTRACT):
            return False
        terms = [
            pair for index in load.operands[1:] for pair in linear(index).terms.items() if varies(pair[0])
        ]
        moving = {dim for dim, extent in zip(dims(self.rank), self.shape, strict=True) if extent > 1}
        return moving <= load.leaves and all(isinstance(term, Variable) and step > 0 for term, step in terms)
