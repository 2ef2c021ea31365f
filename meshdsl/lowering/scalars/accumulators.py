"""Accumulators: the forms in which a reduction carries its running value.

Added sequentially in their own type, n terms lose up to n roundings. A wide sum loses one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, memref
from mlir.dialects import complex as complex_ops

from meshdsl.lowering.scalars import floats
from meshdsl.mlir.build import convert_float

State = Sequence[ir.Value]


@dataclass(frozen=True)
class Accumulator:
    """Carries the value in its own type."""

    element: ir.Type

    @property
    def types(self) -> list[ir.Type]:
        """The types of the state's values."""
        return [self.element]

    def start(self, total: ir.Value) -> State:
        return [total]

    def argument(self, state: State) -> ir.Value:
        """What the reduction's body gets as the running value."""
        return self.value(state)

    def updated(self, state: State, argument: ir.Value, result: ir.Value) -> State:
        """The new state, after the body has computed `result` from `argument`."""
        return [result]

    def value(self, state: State) -> ir.Value:
        return state[0]


class WideSum(Accumulator):
    """A sum in higher precision. The body gets a zero as the running value, and so yields just its term."""

    @staticmethod
    def of(element: ir.Type) -> "WideSum":
        if isinstance(element, ir.ComplexType):
            return ComplexSum(element)
        return DoubleSum(element) if element.width < 64 else CompensatedSum(element)

    def zero(self) -> ir.Value:
        """The additive identity, which is -0."""
        return arith.constant(self.element, -0.0)

    def added(self, state: State, term: ir.Value) -> State:
        raise NotImplementedError

    def argument(self, state: State) -> ir.Value:
        return self.zero()

    def updated(self, state: State, argument: ir.Value, result: ir.Value) -> State:
        return self.added(state, result)


class DoubleSum(WideSum):
    """Accumulates a narrower type in f64."""

    @property
    def types(self) -> list[ir.Type]:
        return [ir.F64Type.get()]

    def start(self, total: ir.Value) -> State:
        return [arith.extf(ir.F64Type.get(), total)]

    def added(self, state: State, term: ir.Value) -> State:
        return [floats.with_fastmath(arith.addf(*state, *self.start(term)), "reassoc")]

    def value(self, state: State) -> ir.Value:
        single = arith.truncf(ir.F32Type.get(), state[0])  # Processors round to 16 bits only from there.
        return convert_float(single, self.element)


class CompensatedSum(WideSum):
    """A sum, and the sum of its rounding errors, each of which Knuth's two-sum finds exactly."""

    @property
    def types(self) -> list[ir.Type]:
        return [self.element] * 2

    def start(self, total: ir.Value) -> State:
        return [total, self.zero()]

    def added(self, state: State, term: ir.Value) -> State:
        old, errors = state
        total = arith.addf(old, term)
        taken = arith.subf(total, old)
        error = arith.addf(arith.subf(old, arith.subf(total, taken)), arith.subf(term, taken))
        return [total, arith.addf(errors, error)]

    def value(self, state: State) -> ir.Value:
        total, errors = state
        # The errors of an infinite total are NaN, and no error may take a zero's sign.
        matters = arith.cmpf(arith.CmpFPredicate.ONE, errors, self.zero())
        return arith.select(matters, arith.addf(total, errors), total)


class ComplexSum(WideSum):
    @property
    def _part(self) -> WideSum:
        return WideSum.of(self.element.element_type)

    @property
    def types(self) -> list[ir.Type]:
        return self._part.types * 2

    def zero(self) -> ir.Value:
        return complex_ops.create_(self.element, self._part.zero(), self._part.zero())

    def start(self, total: ir.Value) -> State:
        return [*self._part.start(complex_ops.re(total)), *self._part.start(complex_ops.im(total))]

    def added(self, state: State, term: ir.Value) -> State:
        real, imaginary = split_states(state, [self._part] * 2)
        return [
            *self._part.added(real, complex_ops.re(term)),
            *self._part.added(imaginary, complex_ops.im(term)),
        ]

    def value(self, state: State) -> ir.Value:
        return complex_ops.create_(
            self.element, *map(self._part.value, split_states(state, [self._part] * 2))
        )


def split_states(values: State, accumulators: Sequence[Accumulator]) -> list[State]:
    """Splits a flat list of values into each accumulator's state."""
    parts = iter(values)
    return [[next(parts) for _ in each.types] for each in accumulators]


@dataclass(frozen=True)
class StateBuffers:
    """The states of many accumulators, with a buffer for each of a state's values."""

    buffers: Sequence[ir.Value]

    def load(self, at: Sequence[ir.Value]) -> State:
        return [memref.load(each, at) for each in self.buffers]

    def store(self, state: State, at: Sequence[ir.Value]) -> None:
        for part, buffer in zip(state, self.buffers, strict=True):
            memref.store(part, buffer, at)
