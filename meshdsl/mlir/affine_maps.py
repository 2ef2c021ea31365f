"""Evaluate affine maps on arrays of integers."""

from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir

from meshdsl.support.element_types import Integers

_OPERATORS: dict[type, Callable[[Integers, Integers], Integers]] = {
    ir.AffineAddExpr: np.add,
    ir.AffineMulExpr: np.multiply,
    ir.AffineModExpr: np.mod,
    ir.AffineFloorDivExpr: np.floor_divide,
    ir.AffineCeilDivExpr: lambda left, right: -(-left // right),
}


def evaluate(map: ir.AffineMap, operands: Sequence[Integers]) -> list[Integers]:
    """Each of the map's results, given its dimensions and then its symbols."""

    def value(expression: ir.AffineExpr) -> Integers:
        if isinstance(expression, ir.AffineConstantExpr):
            return np.array(expression.value)
        if isinstance(expression, ir.AffineDimExpr):
            return operands[int(expression.position)]
        if isinstance(expression, ir.AffineSymbolExpr):
            return operands[int(map.n_dims + expression.position)]
        return np.asarray(_OPERATORS[type(expression)](value(expression.lhs), value(expression.rhs)))

    return [value(each) for each in map.results]
