"""Array expansion: a temporary of a parallel loop gets a slab for each iteration.

Loop fission can then give each product in the loop a perfect nest of its own, such as a batched product.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from meshdsl.graph.statements import (
    Body,
    Buffer,
    Declare,
    For,
    Statement,
    Store,
    declared,
    for_loops,
    loads,
    redirected,
    static_span,
    stores,
)
from meshdsl.scalar.expressions import Scalar, is_op
from meshdsl.scalar.linear import same_indices

_MOST_GROWTH = 4
"""How much larger than the nest's largest array an expanded temporary may be."""


def expand_temporaries(nest: For, largest: int) -> Body:
    """The nest, after the declarations that it has lost. `largest` is the size of its largest array."""
    if not any(map(_is_product, _temporary_stores(nest))) or _reads_other_iterations(nest):
        return (nest,)
    *declarations, loop = _expanded(nest, {}, _MOST_GROWTH * largest)
    return (nest,) if any(not each.dimensionless for each in declared([loop])) else (*declarations, loop)


def _temporary_stores(nest: For) -> Iterator[Store]:
    local = declared([nest])
    for loop in for_loops([nest]):
        for store in (each for each in loop.body if isinstance(each, Store)):
            if store.buffer in local and not store.buffer.dimensionless:
                yield store


def _is_product(store: Store) -> bool:
    return is_op(store.value, "arith.addf") and is_op(store.value.operands[1], "arith.mulf")


def _reads_other_iterations(nest: For) -> bool:
    local = declared([nest])
    written = [each for each in stores([nest]) if each.buffer not in local]
    return any(
        load.buffer is store.buffer
        and not (same_indices(load.indices, store.indices) and _moves(store, nest))
        for load in loads([nest])
        for store in written
    )


def _moves(store: Store, nest: For) -> bool:
    return any(nest.variable in index.leaves for index in store.indices)


def _expanded(loop: For, outer: dict[Scalar, int], most: int) -> Body:
    """`outer` has the position in each enclosing loop, and that loop's count."""
    if not (span := static_span(loop)):
        return (loop,)
    places = outer | {loop.variable - span.start: len(span)}
    hoisted: list[Statement] = []
    kept: list[Statement] = []
    for each in loop.body:
        *declarations, last = _expanded(each, places, most) if isinstance(each, For) else (each,)
        hoisted += declarations
        kept.append(last)
    body: Body = tuple(kept)
    for old in (x.buffer for x in loop.body if isinstance(x, Declare) and not x.buffer.dimensionless):
        if old.size * math.prod(places.values()) <= most:
            hoisted.append(
                Declare(new := Buffer(old.name, (*places.values(), *old.shape), old.element, old.location))
            )
            rest = (x for x in body if not (isinstance(x, Declare) and x.buffer is old))
            body = redirected(rest, old, new, lambda at: (*places, *at))
    return (*hoisted, replace(loop, body=body))
