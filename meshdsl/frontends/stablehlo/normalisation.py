"""Batch normalisation, and its gradient."""

import math
from collections.abc import Callable, Sequence

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.numbers import call, converted, number
from meshdsl.frontends.stablehlo.ops import Op
from meshdsl.frontends.stablehlo.reducers import TO_SINGLE
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.scalar.expressions import Scalar


class _Features:
    """An operand's dimensions. A statistic is a vector with an entry for each feature."""

    def __init__(self, converter: Converter, op: Op) -> None:
        self.converter, self.op = converter, op
        self.shape, self.dim = op.result.shape, op["feature_index"]
        self.others = self.shape[: self.dim] + self.shape[self.dim + 1 :]

    def spread(self, statistic: Tensor) -> Scalar:
        return statistic.at([dims(len(self.shape))[self.dim]])

    def total(self, term: Scalar) -> Tensor:
        feature, *others = dims(len(self.shape))
        term = Tensor(self.shape, term).at([*others[: self.dim], feature, *others[self.dim :]])
        return self.converter.reduced(
            [self.shape[self.dim]],
            self.others,
            [number(0, term.type)],
            lambda so_far: [call("arith.addf", *so_far, term)],
        )[0]

    def mean(self, total: Tensor) -> Tensor:
        count = number(math.prod(self.others), total.element)
        return Tensor(total.shape, call("arith.divf", total.expression, count))

    def centred(self, x: Tensor, mean: Tensor) -> Scalar:
        return call("arith.subf", x.expression, self.spread(mean))

    def standardised(self, value: Scalar, variance: Tensor) -> Scalar:
        shifted = call("arith.addf", self.spread(variance), number(self.op["epsilon"], variance.element))
        return call("arith.divf", value, call("math.sqrt", shifted))


def _inference(
    features: _Features, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    normal = features.standardised(features.centred(x, mean), variance)
    scaled = call("arith.mulf", normal, features.spread(scale))
    return [Tensor(x.shape, call("arith.addf", scaled, features.spread(offset)))]


def _training(features: _Features, x: Tensor, scale: Tensor, offset: Tensor) -> list[Tensor]:
    mean = features.mean(features.total(x.expression))
    centred = features.centred(x, mean)
    variance = features.mean(features.total(call("arith.mulf", centred, centred)))
    return [*_inference(features, x, scale, offset, mean, variance), mean, variance]


def _gradient(
    features: _Features, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, incoming: Tensor
) -> list[Tensor]:
    normal = features.standardised(features.centred(x, mean), variance)
    of_scale = features.total(call("arith.mulf", incoming.expression, normal))
    of_offset = features.total(incoming.expression)
    explained = call("arith.mulf", normal, features.spread(features.mean(of_scale)))
    rest = call("arith.subf", features.centred(incoming, features.mean(of_offset)), explained)
    of_x = features.standardised(call("arith.mulf", rest, features.spread(scale)), variance)
    return [Tensor(x.shape, of_x), of_scale, of_offset]


def _at_least_in_f32(rule: Callable[..., list[Tensor]]) -> Handler:
    def retyped(tensors: Sequence[Tensor], element: str) -> list[Tensor]:
        return [Tensor(each.shape, converted(each.expression, each.element, element)) for each in tensors]

    def handler(converter: Converter, op: Op, *operands: Tensor) -> list[Tensor]:
        element = op.result.element
        wide = retyped(operands, TO_SINGLE.get(element, element))
        return retyped(rule(_Features(converter, op), *wide), element)

    return handler


HANDLERS: dict[str, Handler] = {
    "batch_norm_inference": _at_least_in_f32(_inference),
    "batch_norm_training": _at_least_in_f32(_training),
    "batch_norm_grad": _at_least_in_f32(_gradient),
}
