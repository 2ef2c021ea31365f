"""Isolate a product that accumulates in a scratch scalar or tile, so that it becomes a perfect nest.

Forwarding makes `for k: C[i, j] += …` of `s = C[i, j]; for k: s += …; C[i, j] = s`. Where that can't be done,
array expansion gives the scratch an element for each iteration, and fission does the rest.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from meshdsl.graph.analysis.ragged_loops import RaggedLoops
from meshdsl.graph.analysis.reductions import adds_product
from meshdsl.graph.statements import (
    Body,
    Buffer,
    Declare,
    For,
    Load,
    Statement,
    Store,
    accesses,
    all_operands,
    band,
    declared,
    defined,
    for_loops,
    is_padded,
    loads,
    perfect_nest,
    redirected,
    replaced,
    spans_over,
    static_span,
    stores,
    touches,
    transitive_leaves,
    walk,
    with_innermost,
)
from meshdsl.scalar.expressions import Scalar, Variable, constant, substitute
from meshdsl.scalar.linear import linear, same_indices
from meshdsl.scalar.ranges import induction_symbol

_MAX_GROWTH = 4
"""How much larger than the nest's largest buffer the expanded one may be."""


def forward_accumulator(nest: For) -> Body | None:
    """The nest with one scratch buffer fewer, if it has such a one."""
    ragged = RaggedLoops((nest,)).loops
    for loop in for_loops([nest]):
        # A ragged sum is no dense product, and is better off in a register.
        inner = stores(each for each in loop.body if isinstance(each, For) and each not in ragged)
        for scratch in (each.buffer for each in loop.body if isinstance(each, Declare)):
            is_accumulator = any(store.buffer is scratch and adds_product(store) for store in inner)
            if is_accumulator and (body := _forwarded(scratch, loop.body)):
                return replaced((nest,), {loop: (replace(loop, body=body),)})
    return None


def _forwarded(scratch: Buffer, body: Body) -> Body | None:
    """The body with the scratch replaced by the box that it is finally copied to, if that is safe."""
    body = tuple(each for each in body if not (isinstance(each, Declare) and each.buffer is scratch))
    users = [at for at, each in enumerate(body) if touches((each,), scratch)]
    first, last = users[0], users[-1]
    end = last + 1 + isinstance(body[last], Load)
    if not (found := _copy_out(body[last:end], scratch)):
        return None
    variables, store = found
    target = store.buffer
    if any(is_padded(load) for load in loads(body) if load.buffer is scratch):
        return None
    if any(leaf in defined(body) and leaf not in variables for leaf in transitive_leaves(store.indices)):
        return None

    def in_target(indices: Sequence[Scalar]) -> tuple[Scalar, ...]:
        position = dict(zip(variables, indices, strict=False))
        return tuple(substitute(index, position) for index in store.indices)

    (start,) = redirected(body[first : first + 1], scratch, target, in_target)
    is_idle = _changes_nothing(start, body)
    if any(each.buffer is target for each in stores(body[:last])):
        return None
    if touches(body[first + is_idle : last], target):
        return None
    reading = loads(body[last:end]) if isinstance(body[last], Load) else []
    rest = (*body[:first], *body[first + is_idle : last], *reading, *body[end:])
    needed = transitive_leaves(all_operands(rest))
    kept = (each for each in rest if not isinstance(each, Load) or each in needed)
    return redirected(kept, scratch, target, in_target)


def _copy_out(statements: Body, scratch: Buffer) -> tuple[list[Scalar], Store] | None:
    """The loops and the store of statements that only copy all of the scratch to a box of another buffer."""
    match list(walk(statements)):
        case [*others, Load() as load, Store() as store] if store.value is load and load.buffer is scratch:
            loops = [each for each in others if isinstance(each, For) and store in stores([each])]
        case _:
            return None
    variables: list[Scalar] = [loop.variable for loop in loops]
    spans = [static_span(loop) if loop.values is None else None for loop in loops]
    is_all = list(load.indices) == variables and spans == list(map(range, scratch.shape))
    if loops != others or store.buffer is scratch or not (is_all or (scratch.size == 1 and not loops)):
        return None
    moving = [[term for term in linear(index).terms if term.leaves & {*variables}] for index in store.indices]
    return (variables, store) if list(filter(None, moving)) == [[each] for each in variables] else None


def _changes_nothing(statement: Statement, body: Body) -> bool:
    """Whether it only stores what the body has just loaded from the same element."""
    *others, store = walk([statement])
    return (
        all(isinstance(each, For | Load) for each in others)
        and isinstance(store, Store)
        and isinstance(load := store.value, Load)
        and (load in others or load in body)
        and load.buffer is store.buffer
        and same_indices(load.indices, store.indices)
    )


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
    inner = stores(each for each in innermost if isinstance(each, For))
    products = [store.buffer for store in inner if adds_product(store)]
    if len(products) != 1 or products[0].is_tile or products[0] not in {*private, *declared(innermost)}:
        return None
    scratch, location = products[0], loops[0].location
    own_shape = () if scratch.dimensionless else scratch.shape
    array = Buffer(scratch.name, (*map(len, spans.values()), *own_shape), scratch.element, scratch.location)
    if array.size > _MAX_GROWTH * max(access.buffer.size for access in accesses(body)):
        return None
    iteration = tuple(variable - span.start for variable, span in spans.items())
    rest = [each for each in innermost if not (isinstance(each, Declare) and each.buffer is scratch)]
    if scratch in declared(rest):
        return None
    expanded = redirected(rest, scratch, array, lambda indices: (*iteration, *indices[: len(own_shape)]))
    statements = (Declare(array), *with_innermost(body, expanded))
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
