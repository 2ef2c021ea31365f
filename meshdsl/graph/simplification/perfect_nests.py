"""Recognise perfect rectangular nests, the only statements that the simplifications change."""

from typing import NamedTuple

from meshdsl.graph.statements import Access, Body, Check, For, Load, Statement, Store, is_padded, static_span
from meshdsl.scalar.expressions import Scalar, Variable
from meshdsl.scalar.linear import linear


class PerfectNest(NamedTuple):
    """Loops from 0 to constant bounds, around straight-line code."""

    extents: dict[Variable, int]
    body: Body

    @classmethod
    def of(cls, statement: Statement) -> "PerfectNest | None":
        extents: dict[Variable, int] = {}
        body: Body = (statement,)
        while len(body) == 1 and isinstance(loop := body[0], For):
            span = static_span(loop)
            if not span or span.start or loop.values is not None:
                return None
            extents[loop.variable], body = len(span), loop.body
        straight = all(isinstance(each, Load | Store | Check) for each in body)
        return cls(extents, body) if extents and straight else None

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

    def strides(self, index: Scalar, extent: int) -> set[int] | None:
        """Those of its loops, if the index goes through a dimension as a reshape does."""
        form, stride, found = linear(index), 1, set()
        for variable, scale in sorted(form.terms.items(), key=lambda term: term[1]):
            if scale != stride or not isinstance(variable, Variable) or variable not in self.extents:
                return None
            found.add(stride)
            stride *= self.extents[variable]
        return found if not form.offset and stride == extent else None
