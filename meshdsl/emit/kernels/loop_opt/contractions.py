"""Find the contractions inside a nest, and cover their domains with boxes, each a fast linalg op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from meshdsl.graph.statements import Access, Body, For, If, Load, Store, defined, walk
from meshdsl.scalar.expressions import Scalar, Variable, binary, compare, constant, is_op, substitute
from meshdsl.scalar.linear import linear, same_indices

BLOCKS = (128, 16, 1)
"""A triangle is cut into bands of the first height. What sticks out of a band's box is cut by the next."""


@dataclass(frozen=True, eq=False)
class ContractionBox(For):
    """The outer loop of a `ContractionNest` whose domain is rectangular and not empty."""


@dataclass(frozen=True)
class ContractionNest:
    """A perfect nest that folds two or more inputs into an output, which it reads nowhere else.

    Each subscript follows one loop at most. So the only dependences are those along the reductions.
    """

    loops: list[For]
    loads: list[Load]
    total: Load
    store: Store

    @classmethod
    def of(cls, loop: For, is_disjoint: bool = False) -> "ContractionNest | None":
        """`is_disjoint` says that any other reads of the output are of elements that it doesn't write."""
        *statements, store = walk([loop])
        loops = [each for each in statements if isinstance(each, For)]
        loads = [each for each in statements if isinstance(each, Load)]
        if not isinstance(store, Store) or len(loops) + len(loads) < len(statements):
            return None
        is_perfect = all(store in walk([each]) and each.values is None for each in loops)
        totals = [load for load in loads if load.buffer is store.buffer]
        if is_disjoint:
            totals = [load for load in totals if same_indices(load.indices, store.indices)]
        if not is_perfect or len(totals) != 1:
            return None
        found = cls(loops, [load for load in loads if load is not totals[0]], totals[0], store)
        return found if found._has_simple_accesses() else None

    @property
    def variables(self) -> list[Variable]:
        return [loop.variable for loop in self.loops]

    @property
    def inputs(self) -> list[Load]:
        """The other loads read one element throughout."""
        return [load for load in self.loads if self.followed(load)]

    @property
    def reductions(self) -> list[Variable]:
        return [each for each in self.variables if each not in self.followed(self.store).values()]

    def followed(self, access: Access) -> dict[int, Variable]:
        """The loop of each dimension that has one."""
        terms = [linear(index).terms for index in access.indices]
        return {dim: each for dim, own in enumerate(terms) for each in self.variables if each in own}

    def _has_simple_accesses(self) -> bool:
        varying = defined(self.loops[:1])
        accesses: list[Access] = [*self.loads, self.store]

        def follows_one_loop(index: Scalar) -> bool:
            moving = [(term, by) for term, by in linear(index).terms.items() if term.leaves & varying]
            return not moving or (len(moving) == 1 and moving[0][0] in self.variables and moving[0][1] == 1)

        followed = [list(self.followed(access).values()) for access in accesses]
        bounds = [bound for loop in self.loops for bound in (loop.lower, loop.upper)]
        return (
            all(follows_one_loop(index) for access in accesses for index in access.indices)
            and all(len(set(loops)) == len(loops) for loops in followed)
            and {loop for loops in followed for loop in loops} == set(self.variables)
            and self.store.value.leaves & varying == {*self.loads, self.total}
            and self.total in self.loops[-1].body
            and same_indices(self.total.indices, self.store.indices)
            and not any(load.padding for load in [*self.loads, self.total])
            and not any(bound.leaves & {*self.loads, self.total} for bound in bounds)
            and len(self.inputs) > 1
            and 0 < len(self.reductions) < len(self.loops)
        )

    def box(self, spans: Mapping[Variable, tuple[Scalar, Scalar]]) -> If:
        """The nest with some other bounds, if it then has any iterations."""
        body: Body = (*self.loads, self.total, self.store)
        filled = []
        for loop in reversed(self.loops):
            lower, upper = spans.get(loop.variable, (loop.lower, loop.upper))
            body = (ContractionBox(loop.variable, lower, upper, body, loop.location),)
            filled.append(compare("slt", lower, upper))
        return If(reduce(partial(binary, "arith.andi"), filled), body, (), self.store.location)


def cover_with_boxes(contraction: ContractionNest) -> Body | None:
    """Boxes that cover the nest, if it is a box, or if one loop's bounds move with one other loop."""
    pairs = [
        (outer, inner)
        for outer in contraction.loops
        for inner in contraction.loops
        if outer.variable in inner.lower.leaves | inner.upper.leaves
    ]
    if not pairs:
        return (contraction.box({}),)
    outer, inner = pairs[0]
    is_convex = _is_extreme(inner.lower, "arith.maxsi", outer.variable) and _is_extreme(
        inner.upper, "arith.minsi", outer.variable
    )
    # A single reduction keeps its order, because bands ascend and so do the pieces of each.
    if len(pairs) > 1 or not is_convex or len(contraction.reductions) > 1:
        return None
    return (_in_bands(contraction, outer, inner, BLOCKS),)


def _in_bands(contraction: ContractionNest, outer: For, inner: For, heights: Sequence[int]) -> For:
    height, band = heights[0], Variable("index", f"{outer.variable.name}.by{heights[0]}")
    first = outer.lower + band * height
    end = first + 1 if height == 1 else binary("arith.minsi", first + height, outer.upper)

    def tightest(extreme: str, bound: Scalar) -> Scalar:
        """Of its values in the band, which for a convex shape is at one of the band's ends."""
        top, bottom = (substitute(bound, {outer.variable: row}) for row in (first, end - 1))
        return top if height == 1 or top is bottom else binary(extreme, top, bottom)

    def rest(bound: Scalar, part: For) -> Body:
        if height == 1 or outer.variable not in bound.leaves:
            return ()
        return (_in_bands(contraction, replace(outer, lower=first, upper=end), part, heights[1:]),)

    low, high = tightest("arith.maxsi", inner.lower), tightest("arith.minsi", inner.upper)
    before = replace(inner, upper=binary("arith.minsi", inner.upper, low))
    after = replace(inner, lower=binary("arith.maxsi", low, high))
    box = contraction.box({outer.variable: (first, end), inner.variable: (low, high)})
    body = (*rest(inner.lower, before), box, *rest(inner.upper, after))
    return For(band, constant(0), (outer.upper - outer.lower + (height - 1)) // height, body, outer.location)


def _is_extreme(bound: Scalar, extreme: str, variable: Variable) -> bool:
    """Whether the bound is the largest, or the least, of some linear functions of the variable."""
    if is_op(bound, extreme):
        return all(_is_extreme(each, extreme, variable) for each in bound.operands)
    return all(term is variable or variable not in term.leaves for term in linear(bound).terms)
