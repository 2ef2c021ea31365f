"""Recognise perfect rectangular nests, the only statements that the simplifications change."""

import math
from typing import NamedTuple

from meshdsl.errors import Location
from meshdsl.graph.statements import (
    Access,
    Body,
    Check,
    For,
    If,
    Load,
    Statement,
    Store,
    all_operands,
    is_padded,
    perfect_nest,
    static_span,
    transitive_leaves,
    walk,
)
from meshdsl.scalar.expressions import Scalar, Variable, constant
from meshdsl.scalar.linear import linear


class PerfectNest(NamedTuple):
    """Loops from 0 to constant bounds, around straight-line code."""

    extents: dict[Variable, int]
    body: Body

    @classmethod
    def of(cls, statement: Statement, with_branches: bool = False) -> "PerfectNest | None":
        extents: dict[Variable, int] = {}
        body: Body = (statement,)
        while len(body) == 1 and isinstance(loop := body[0], For):
            span = static_span(loop)
            if not span or span.start or loop.values is not None:
                return None
            extents[loop.variable], body = len(span), loop.body
        allowed = (Load, Store, Check, If) if with_branches else (Load, Store, Check)
        return cls(extents, body) if extents and all(isinstance(x, allowed) for x in walk(body)) else None

    def statements(self, location: Location) -> Body:
        return perfect_nest(
            {loop: range(extent) for loop, extent in self.extents.items()}, self.body, location
        )

    def without_unused_loads(self) -> "PerfectNest":
        """A linalg op loads every operand, even its destination."""
        used = transitive_leaves(all_operands(each for each in self.body if not isinstance(each, Load)))
        return self._replace(body=tuple(x for x in self.body if x in used or not isinstance(x, Load)))

    @property
    def iterations(self) -> int:
        return math.prod(self.extents.values())

    @property
    def store(self) -> Store | None:
        """Its only effect, if it has just one."""
        effects = [each for each in self.body if not isinstance(each, Load)]
        return effects[0] if len(effects) == 1 and isinstance(effects[0], Store) else None

    @property
    def copied(self) -> Load | None:
        """What it stores, if it only moves elements from one buffer to another."""
        store = self.store
        if store and isinstance(load := store.value, Load) and load in self.body:
            return None if load.buffer is store.buffer or is_padded(load) else load
        return None

    def covers(self, access: Access) -> bool:
        """Whether each iteration touches a different element, with a loop for each dimension."""
        return len(self.extents) == len(access.indices) and self.extents == dict(
            zip(access.indices, access.buffer.shape, strict=True)
        )

    def reaches_all(self, access: Access) -> bool:
        """Whether it touches every element, with a loop for each dimension that has several."""
        pairs = [
            each for each in zip(access.indices, access.buffer.shape, strict=True) if each != (constant(0), 1)
        ]
        return len(dict(pairs)) == len(pairs) and all(each in self.extents.items() for each in pairs)

    def strides(self, index: Scalar, extent: int) -> set[int] | None:
        """Those of its loops, if the index goes through a dimension as a reshape does."""
        form, stride, found = linear(index), 1, set()
        for variable, scale in sorted(form.terms.items(), key=lambda term: term[1]):
            if scale != stride or not isinstance(variable, Variable) or variable not in self.extents:
                return None
            found.add(stride)
            stride *= self.extents[variable]
        return found if not form.offset and stride == extent else None
