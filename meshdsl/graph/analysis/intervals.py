"""Interval analysis of a nest's integers, which knows the least and the greatest entry of each constant."""

from collections.abc import Iterable

from meshdsl.graph.statements import For, Load, Statement, loops_with_own_variables
from meshdsl.scalar import evaluation
from meshdsl.scalar.expressions import Apply, Scalar, Symbol, as_integer, constant, post_order


class Intervals:
    def __init__(self, body: Iterable[Statement]) -> None:
        self._known: dict[Scalar, range | None] = {}
        for loop in loops_with_own_variables(body):
            self.enter(loop)

    def enter(self, loop: For) -> None:
        lower, upper = self.of(loop.lower), self.of(loop.upper)
        self._known[loop.variable] = range(lower[0], upper[-1]) if lower and upper else None

    def of(self, scalar: Scalar) -> range | None:
        """The values that it can take, if anything bounds them."""
        for part in post_order([scalar], self._known.__contains__):
            self._known[part] = self._interval(part)
        return self._known[scalar]

    def is_within(self, index: Scalar, extent: int) -> bool:
        values = self.of(index)
        return bool(values and values.start >= 0 and values.stop <= extent)

    def folded(self, op: Apply) -> Scalar:
        """A comparison, a minimum or a maximum that the intervals decide, as its outcome."""
        if op.name == "arith.cmpi" and (outcomes := self.of(op)) and outcomes[0] == outcomes[-1]:
            return constant(outcomes[0], "i1")
        if op.name in ("arith.minsi", "arith.maxsi") and op.type != "i1":
            for low, high in (op.operands, op.operands[::-1]):
                if (lows := self.of(low)) and (highs := self.of(high)) and lows[-1] <= highs[0]:
                    return low if op.name == "arith.minsi" else high
        return op

    def _interval(self, scalar: Scalar) -> range | None:
        if (value := as_integer(scalar)) is not None:
            return range(value, value + 1)
        if isinstance(scalar, Load):
            return scalar.buffer.table.values if scalar.buffer.table and not scalar.padding else None
        if isinstance(scalar, Symbol):
            return scalar.values
        if not isinstance(scalar, Apply) or not scalar.operands or scalar.operands[-1].type == "i1":
            return None
        operands = [values for each in scalar.operands if (values := self._known[each])]
        if len(operands) < len(scalar.operands) or not (ends := _ends(scalar, operands)):
            return None
        fits = all(each in evaluation.integer_range(scalar.type) for each in ends)
        return range(min(ends), max(ends) + 1) if fits else None


def _ends(op: Apply, operands: list[range]) -> list[int]:
    """Values of the op among which are its least and its greatest, unless it overflows."""
    first, last = operands[0], operands[-1]
    is_natural = min(first.start, last.start) >= 0
    name = evaluation.UNSIGNED_AS_SIGNED.get(op.name, op.name) if is_natural else op.name
    corners = [(a, b) for a in (first[0], first[-1]) for b in (last[0], last[-1])]
    if name in evaluation.CASTS:
        return [first[0], first[-1]]
    if name in ("arith.addi", "arith.subi", "arith.muli", "arith.minsi", "arith.maxsi"):
        return [int(evaluation.SIGNED[name](*each)) for each in corners]
    if name == "arith.cmpi":
        predicate = evaluation.INTEGER_PREDICATES[op.predicate]
        if predicate[0] == "s" or (predicate[0] == "u" and is_natural):
            return [int(evaluation.compare_integers(op.predicate, *each)) for each in corners]
    return []
