"""Batch normalisation, and its gradient. Narrow floats are computed in f32."""

import math
from collections.abc import Callable

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.hlo import HloOp
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import widened
from meshdsl.tensor.elements import variable, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.contraction import contract
from meshdsl.tensor.ops.creation import cast, read_as
from meshdsl.tensor.ops.elementwise import elementwise
from meshdsl.tensor.ops.number import Number
from meshdsl.tensor.ops.policy import XLA


class _BatchNorm:
    """A statistic is a vector with an entry for each feature."""

    def __init__(self, op: HloOp) -> None:
        self.shape, self.dtype = op.result.shape, widened(op.result.dtype)
        self.dim, self.epsilon = op["feature_index"], op["epsilon"]

    def inference(self, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> list[Value]:
        normal = self._standardised(self._at(x) - self._at(mean), variance)
        return [self._tensor(normal * self._at(scale) + self._at(offset))]

    def training(self, x: Value, scale: Value, offset: Value) -> list[Value]:
        mean = self._mean(self._sum(self._at(x)))
        centred = self._at(x) - self._at(mean)
        variance = self._mean(self._sum(centred * centred))
        return [*self.inference(x, scale, offset, mean, variance), mean, variance]

    def gradient(self, x: Value, scale: Value, mean: Value, variance: Value, incoming: Value) -> list[Value]:
        normal = self._standardised(self._at(x) - self._at(mean), variance)
        of_scale, of_offset = self._sum(self._at(incoming) * normal), self._sum(self._at(incoming))
        rest = self._at(incoming) - self._at(self._mean(of_offset)) - normal * self._at(self._mean(of_scale))
        return [self._tensor(self._standardised(rest * self._at(scale), variance)), of_scale, of_offset]

    def _at(self, value: Value) -> Number:
        """An element of an operand, or the entry of a statistic that belongs to it."""
        at = variables(len(self.shape)) if value.shape == self.shape else [variable(self.dim)]
        return Number(read_as(value, at, self.dtype), self.dtype, XLA)

    def _tensor(self, number: Number) -> Value:
        return generate(self.shape, self.dtype, number.scalar)

    def _sum(self, term: Number) -> Value:
        return contract([(self._tensor(term), range(len(self.shape)))], [self.dim], self.dtype)

    def _mean(self, total: Value) -> Value:
        count = math.prod(self.shape) // self.shape[self.dim]
        entry = Number(read_as(total, variables(1), self.dtype), self.dtype, XLA)
        return generate(total.shape, self.dtype, (entry / count).scalar)

    def _standardised(self, number: Number, variance: Value) -> Number:
        return number / elementwise("sqrt", self._at(variance) + self.epsilon)


def _handler(method: Callable[..., list[Value]]) -> Handler:
    def handler(converter: Converter, op: HloOp, *operands: Value) -> list[Value]:
        return [cast(each, op.result.dtype) for each in method(_BatchNorm(op), *operands)]

    return handler


HANDLERS: dict[str, Handler] = {
    "batch_norm_inference": _handler(_BatchNorm.inference),
    "batch_norm_training": _handler(_BatchNorm.training),
    "batch_norm_grad": _handler(_BatchNorm.gradient),
}
