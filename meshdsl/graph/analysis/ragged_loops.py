"""Find ragged loops, as in `for k in range(indptr[i], indptr[i + 1])`, and the segments that they index."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from meshdsl.graph.index_tables import IndexTable, Segments, TableEntry
from meshdsl.graph.statements import Body, Buffer, For, Load, loops_with_own_variables
from meshdsl.scalar.expressions import Scalar, Variable, as_integer, is_op
from meshdsl.scalar.linear import linear

_Sum = dict[Scalar | tuple[Variable, TableEntry] | None, int]
"""The coefficient of each term. An entry of a table comes with its loop, and `None` stands for 1."""


class RaggedRange(NamedTuple):
    outer: Variable
    """The loop that has one segment for each iteration."""
    segments: Segments


class RaggedLoops:
    """`table_of` gives a buffer's contents. By default only those of constants are known."""

    def __init__(
        self, body: Body, table_of: Callable[[Buffer], IndexTable | None] = attrgetter("table")
    ) -> None:
        self._table_of = table_of
        self.loops: dict[For, RaggedRange] = {}
        """The loops that run as often as a segment is long."""
        for loop in loops_with_own_variables(body):
            if loop.values is None and (found := self._range(loop)):
                self.loops[loop] = found

    def indexed_by(self, index: Scalar) -> RaggedRange | None:
        """The segment that a subscript walks through, in a ragged loop."""
        for loop, found in self.loops.items():
            if loop.variable in index.leaves:
                first = self._sum(index - loop.variable + loop.lower)
                if first == {(found.outer, found.segments.start): 1}:
                    return found
        return None

    def _range(self, loop: For) -> RaggedRange | None:
        if not any(isinstance(leaf, Load) for leaf in loop.upper.leaves):
            return None
        length = self._sum(loop.upper - loop.lower)
        match list(length.items()):
            case [(Scalar() as term, 1)] if is_op(term, "arith.maxsi") and as_integer(term.operands[1]) == 0:
                length = self._sum(term.operands[0])  # A slice's length, which is never negative.
        match sorted(length.items(), key=lambda each: each[1]):
            case [((Variable() as outer, start), -1), ((other, stop), 1)] if outer is other:
                return RaggedRange(outer, Segments(start, stop))
        return None

    def _sum(self, scalar: Scalar) -> _Sum:
        """Two loads of one entry are one term."""
        form = linear(scalar)
        total: _Sum = {None: form.offset}
        for term, coefficient in form.terms.items():
            key = self._entry(term) or term
            total[key] = total.get(key, 0) + coefficient
        return {term: coefficient for term, coefficient in total.items() if coefficient}

    def _entry(self, term: Scalar) -> tuple[Variable, TableEntry] | None:
        while is_op(term, "arith.extsi", "arith.extui", "arith.index_castui"):
            term = term.operands[0]
        if not isinstance(term, Load) or term.padding or term.periodic or len(term.indices) != 1:
            return None
        table, (terms, shift) = self._table_of(term.buffer), linear(term.indices[0])
        match list(terms.items()):
            case [(Variable() as loop, 1)] if table and table.is_sorted and table.data[0] >= 0:
                return loop, TableEntry(table, shift)
        return None
