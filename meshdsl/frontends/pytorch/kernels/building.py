"""What a rule is given: its operands, the results that PyTorch expects, and a builder for its loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir
from mlir.dialects import linalg, tensor

from meshdsl.frontends.pytorch.kernels.numbers import Number
from meshdsl.frontends.stablehlo.building import Builder, Index, tensor_type
from meshdsl.frontends.stablehlo.tensors import Tensor, signless
from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Scalar

Shape = tuple[int, ...]
Subscripts = Sequence[int | None]
"""The loop that each dimension follows. One without stays at 0."""
Rule = Callable[..., ir.Value | list[ir.Value]]
"""It takes a `KernelBuilder`, and then every argument of the op's schema by position."""


@dataclass(frozen=True)
class Operand:
    value: ir.Value
    tensor: Tensor
    element: str

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def at(self, indices: Sequence[Index]) -> Number:
        """It is broadcast: further leading indices are ignored, and so are those into a size of 1."""
        own = zip(indices[len(indices) - self.rank :], self.shape, strict=True)
        return self.exactly_at([0 if extent == 1 else index for index, extent in own])

    def exactly_at(self, indices: Sequence[Index]) -> Number:
        return Number(self.tensor.at(indices), self.element)


class Result(NamedTuple):
    shape: Shape
    element: str
    is_used: bool


class KernelBuilder(Builder):
    def __init__(self, results: Sequence[Result]) -> None:
        super().__init__()
        self.results = results
        self.shape, self.element, _ = results[0]

    def operand(self, value: ir.Value, element: str) -> Operand:
        return Operand(value, self.tensor(value), element)

    def empty(self, shape: Shape, element: str) -> ir.Value:
        return tensor.empty(list(shape), ir.Type.parse(signless(element)))

    def filled(self, shape: Shape, value: Number) -> ir.Value:
        return linalg.fill(self.scalar(value.scalar), outs=[self.empty(shape, value.element)])

    def generated(self, shape: Shape, value: Number) -> ir.Value:
        """`value` is the element at `dims(len(shape))`."""
        return self.value(Tensor(shape, value.scalar))

    def loop_index(self, loop: int) -> Scalar:
        """Inside the body of `generic`."""
        return self.variable(linalg.IndexOp(loop).result)

    def check(self, condition: Number, message: str) -> None:
        create("cf.assert", [self.scalar(condition.scalar)], msg=ir.StringAttr.get(message))

    def generic(
        self,
        loops: int,
        inputs: Sequence[tuple[Operand, Subscripts]],
        outputs: Sequence[Operand],
        written: Subscripts,
        body: Callable[..., Sequence[Number]],
    ) -> list[ir.Value]:
        """The loops that are not `written` are reductions. `body` takes an element of each operand."""
        operands = [*(each for each, _ in inputs), *outputs]
        op = linalg.GenericOp(
            [tensor_type(each.shape, signless(each.element)) for each in outputs],
            [each.value for each, _ in inputs],
            [each.value for each in outputs],
            [_map(loops, each) for each in (*(read for _, read in inputs), *[written] * len(outputs))],
            ["parallel" if loop in written else "reduction" for loop in range(loops)],
        ).operation
        with self.region(op, 0, [each.value.type.element_type for each in operands]) as arguments:
            pairs = zip(arguments, operands, strict=True)
            values = body(*(Number(self.variable(value), each.element) for value, each in pairs))
            create("linalg.yield", self.scalars(each.scalar for each in values))
        return list(op.results)

    def mapped(self, inputs: Sequence[Operand], function: Callable[..., Number], result: int = 0) -> ir.Value:
        """A result whose elements are a function of those of the inputs, which are broadcast to it."""
        shape, element, _ = self.results[result]
        rank = len(shape)

        def subscripts(own: Shape) -> Subscripts:
            return [at if shape[at] == extent else None for at, extent in enumerate(own, rank - len(own))]

        return self.generic(
            rank,
            [(each, subscripts(each.shape)) for each in inputs],
            [self.operand(self.empty(shape, element), element)],
            range(rank),
            lambda *elements: [function(*elements[:-1]).to(element)],
        )[0]

    def narrowed(self, value: ir.Value, element: str) -> ir.Value:
        """The first result, from totals that may be wider."""
        return value if element == self.element else self.mapped([self.operand(value, element)], lambda x: x)


def replaced(indices: Sequence[Scalar], dim: int, index: Scalar) -> list[Scalar]:
    return [index if at == dim else each for at, each in enumerate(indices)]


def _map(loops: int, subscripts: Subscripts) -> ir.AffineMap:
    results = [ir.AffineConstantExpr.get(0) if at is None else ir.AffineDimExpr.get(at) for at in subscripts]
    return ir.AffineMap.get(loops, 0, results)
