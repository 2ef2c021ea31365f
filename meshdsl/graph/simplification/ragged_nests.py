"""Simplify nests whose inner bounds are loaded from constants, by what those constants hold.

NumPy's subscripts wrap around, and are checked. With that folded away, `k` is seen to walk through a segment.
"""

from dataclasses import replace

from meshdsl.graph.analysis.intervals import Intervals
from meshdsl.graph.function import Function
from meshdsl.graph.statements import (
    Body,
    Check,
    For,
    Load,
    Statement,
    bodies,
    for_loops,
    with_bodies,
    with_operands,
)
from meshdsl.scalar.expressions import Apply, Scalar, apply, as_integer, post_order


def simplify_ragged_nests(function: Function) -> Function:
    return replace(function, body=tuple(map(_visit, function.body)))


def _visit(statement: Statement) -> Statement:
    if isinstance(statement, For) and any(_is_ragged(each, statement) for each in for_loops(statement.body)):
        return _Folder().fold((statement,))[0]
    return with_bodies(statement, [tuple(map(_visit, body)) for body in bodies(statement)])


def _is_ragged(inner: For, outer: For) -> bool:
    return any(
        isinstance(leaf, Load) and leaf.buffer.table and outer.variable in leaf.indices[0].leaves
        for leaf in inner.upper.leaves
    )


class _Folder:
    def __init__(self) -> None:
        self._intervals = Intervals(())
        self._new: dict[Scalar, Scalar] = {}
        """What each load and each part of an expression has become."""

    def fold(self, body: Body) -> Body:
        result: list[Statement] = []
        for old in body:
            if isinstance(old, For):
                self._intervals.enter(
                    replace(old, lower=self._scalar(old.lower), upper=self._scalar(old.upper))
                )
            inner = list(map(self.fold, bodies(old)))  # The condition of a `While` follows its first body.
            new = with_bodies(with_operands(old, self._scalar), inner)
            if isinstance(old, Load) and isinstance(new, Load):
                self._new[old] = new
            if not (isinstance(new, Check) and as_integer(new.condition)):
                result.append(new)
        return tuple(result)

    def _scalar(self, scalar: Scalar) -> Scalar:
        for part in post_order([scalar], self._new.__contains__):
            new = part
            if isinstance(part, Apply):
                operands = [self._new[each] for each in part.operands]
                new = apply(
                    part.name, operands, *part.types, attributes=part.attributes, position=part.position
                )
            self._new[part] = self._intervals.folded(new) if isinstance(new, Apply) else new
        return self._new[scalar]
