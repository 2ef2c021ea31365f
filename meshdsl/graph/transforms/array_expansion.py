"""Array expansion: give an accumulator an element for each iteration, so that fission isolates a product."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Declare,
    For,
    Load,
    Store,
    accesses,
    band,
    declared,
    perfect_nest,
    rewrite,
    spans_over,
    static_span,
    stores,
    with_innermost,
)
from meshdsl.scalar.expressions import Apply, Scalar, Variable, constant, substitute
from meshdsl.scalar.quasi_affine import induction_symbol

_MAX_GROWTH = 4
"""How much larger than the nest's largest buffer the expanded one may be."""


def expand_accumulator(body: Body, private: Collection[Buffer]) -> Body | None:
    """The statements with the accumulator expanded, if the body hides a product in one.

    `private` has the buffers from outside that every iteration fills before it reads them.
    """
    loops = band(body)
    if len(loops) < 2 or not (spans := _spans(loops)):
        return None
    if body != (loops[0],) or any(outer.body != (inner,) for outer, inner in pairwise(loops)):
        return None
    innermost = loops[-1].body
    products = [
        store.buffer
        for each in innermost
        if isinstance(each, For)
        for store in stores([each])
        if adds_product(store)
    ]
    if len(products) != 1 or products[0] not in {*private, *declared(innermost)}:
        return None
    scratch, location = products[0], loops[0].location
    own_shape = () if scratch.dimensionless else scratch.shape
    array = Buffer(scratch.name, (*map(len, spans.values()), *own_shape), scratch.element, scratch.location)
    if array.size > _MAX_GROWTH * max(access.buffer.size for access in accesses(body)):
        return None
    iteration = tuple(variable - span.start for variable, span in spans.items())

    def redirect(_: Access, access: Access) -> Access:
        if access.buffer is not scratch:
            return access
        return replace(access, buffer=array, indices=iteration + access.indices[: len(own_shape)])

    rest = [each for each in innermost if not (isinstance(each, Declare) and each.buffer is scratch)]
    if scratch in declared(rest):
        return None
    statements = (Declare(array), *with_innermost(body, rewrite(rest, {}, redirect)))
    if scratch not in private:
        return statements
    own = spans_over(own_shape)
    is_box = all(map(static_span, loops))
    if not is_box and (own or not any(each in innermost for each in stores(body) if each.buffer is scratch)):
        return None
    # Which iteration of a triangle comes last is hard to say, so all of them copy.
    source = [constant(len(span) - 1) for span in spans.values()] if is_box else iteration
    last = Load(scratch.element, array, (*source, *own), location)
    copy = perfect_nest(own, (last, Store(scratch, tuple(own) or (constant(0),), last, location)), location)
    return *statements, *(copy if is_box else with_innermost(body, copy))


def _spans(loops: list[For]) -> dict[Variable, range] | None:
    """The values that each loop of a perfect nest can take, if they are bounded."""
    spans: dict[Variable, range] = {}
    outer: dict[Scalar, Scalar] = {}
    for loop in loops:
        outer[loop.variable] = known = induction_symbol(
            "", substitute(loop.lower, outer), substitute(loop.upper, outer)
        )
        if loop.values is not None or not known.values:
            return None
        spans[loop.variable] = known.values
    return spans


def adds_product(store: Store) -> bool:
    """Whether it adds or subtracts a product of two elements, which may be scaled."""
    value = store.value
    if not isinstance(value, Apply) or value.name not in ("arith.addf", "arith.subf"):
        return False
    return any(sum(isinstance(each, Load) for each in _factors(term)) == 2 for term in value.operands)


def _factors(term: Scalar) -> list[Scalar]:
    if isinstance(term, Apply) and term.name == "arith.mulf":
        return [factor for operand in term.operands for factor in _factors(operand)]
    return [term]
