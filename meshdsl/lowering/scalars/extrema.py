"""Reduce the maximum or minimum of floats through integer keys, which LLVM vectorises.

The keys sort as the floats do, with -0 below +0. A NaN becomes the key that always wins or always loses.
"""

from dataclasses import dataclass
from typing import Self

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.scalars.accumulators import Accumulator, State
from meshdsl.mlir.build import integer
from meshdsl.mlir.traversal import producer, users

_KINDS = {
    "arith.maximumf": (arith.maxsi, True),
    "arith.minimumf": (arith.minsi, False),
    "arith.maxnumf": (arith.maxsi, False),
    "arith.minnumf": (arith.minsi, True),
}
"""The op on integers, and whether a NaN is the largest of them."""


@dataclass(frozen=True)
class Extremum(Accumulator):
    name: str

    @classmethod
    def of(cls, total: ir.Value, updated: ir.Value) -> Self | None:
        """`None` unless the body's only use of the accumulator is one maximum or minimum."""
        op = producer(updated, *_KINDS)
        if op is None or users(total) != [op] or len(users(updated)) != 1 or total.type.width > 64:
            return None
        return cls(total.type, op.name)

    @property
    def types(self) -> list[ir.Type]:
        return [integer(self.element.width)]

    def start(self, total: ir.Value) -> State:
        return [self._key(total)]

    def updated(self, state: State, argument: ir.Value, result: ir.Value) -> State:
        [element] = (each for each in result.owner.operands if each != argument)
        return [_KINDS[self.name][0](*state, self._key(element))]

    def value(self, state: State) -> ir.Value:
        return arith.bitcast(self.element, _mirrored(*state))

    def _key(self, value: ir.Value) -> ir.Value:
        type, largest = integer(self.element.width), 2 ** (self.element.width - 1) - 1
        for_nan = arith.constant(type, largest if _KINDS[self.name][1] else ~largest)
        is_nan = arith.cmpf(arith.CmpFPredicate.UNO, value, value)
        return arith.select(is_nan, for_nan, _mirrored(arith.bitcast(type, value)))


def _mirrored(bits: ir.Value) -> ir.Value:
    """Reverse the order of the negative numbers."""
    sign = arith.shrsi(bits, arith.constant(bits.type, bits.type.width - 1))
    return arith.xori(bits, arith.shrui(sign, arith.constant(bits.type, 1)))
