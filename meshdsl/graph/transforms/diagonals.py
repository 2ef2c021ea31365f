"""Rewrite the nests that touch a diagonal, so that a matrix in blocks can stay where it is."""

import math

from meshdsl.graph.analysis.reductions import combiner_of
from meshdsl.graph.simplification.perfect_nests import PerfectNest
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Declare,
    For,
    If,
    Load,
    Store,
    is_padded,
    loads,
    rewrite,
    stores,
    walk,
    written,
)
from meshdsl.graph.transforms.guard_loops import guard_subscript
from meshdsl.scalar.expressions import Variable
from meshdsl.scalar.linear import linear


def guard_diagonal(loop: For) -> Body | None:
    """For a store to a diagonal, or a reduction along one. Any other reader is sent just its elements.

    `for i: s += A[i, i]` becomes `for i: for g in [i, i + 1): s += A[i, g]`.
    """
    nest = PerfectNest.of(loop, with_branches=True)  # JAX stores only if the subscripts are in range.
    effects = [each for each in walk(nest.body) if not isinstance(each, Load | If)] if nest else []
    if not nest or len(effects) != 1 or not isinstance(store := effects[0], Store):
        return None
    nest = nest.without_unused_loads()
    access = store if _repeated_dims(store, nest) else nest.store and _reduced(nest, store)
    if not access:
        return None
    body = nest.statements(loop.location)
    for dim in (dims := _repeated_dims(access, nest)):
        current = stores(body) if access is store else [x for x in loads(body) if x.buffer is access.buffer]
        body = guard_subscript(body, current[0], dim)
    return body if dims else None


def extract_diagonal(loop: For) -> Body | None:
    """A nest that reads a diagonal many times over, as in `A[i, j] / A[j, j]`, reads a copy of it instead."""
    if not (nest := PerfectNest.of(loop)):
        return None
    nest = nest.without_unused_loads()
    for load in loads(nest.body):
        used = {leaf for index in load.indices for leaf in index.leaves}
        own = {variable: extent for variable, extent in nest.extents.items() if variable in used}
        is_plain = used == own.keys() and not is_padded(load) and load.buffer not in written(nest.body)
        if is_plain and _repeated_dims(load, nest) and math.prod(own.values()) < nest.iterations:
            buffer = Buffer.of_shape(f"{load.buffer.name}[…]", tuple(own.values()), load.type, load.location)
            copy = PerfectNest(own, (load, Store(buffer, tuple(own), load, load.location)))
            element = Load(load.type, buffer, tuple(own), load.location)
            rest = nest._replace(body=_with_load(nest.body, load, element))
            return Declare(buffer), *copy.statements(load.location), *rest.statements(loop.location)
    return None


def _with_load(body: Body, old: Load, new: Load) -> Body:
    return rewrite(body, {}, lambda before, after: new if before is old else after)


def _reduced(nest: PerfectNest, store: Store) -> Load | None:
    """The one load that a reduction takes its terms from, if the diagonal's loop is reduced."""
    so_far = [each for each in loads(nest.body) if each.buffer is store.buffer]
    terms = [each for each in loads(nest.body) if each.buffer is not store.buffer]
    if len(so_far) != 1 or len(terms) != 1 or is_padded(terms[0]) or not combiner_of(store.value, so_far[0]):
        return None
    kept = {leaf for index in store.indices for leaf in index.leaves}
    is_reduced = all(kept.isdisjoint(terms[0].indices[dim].leaves) for dim in _repeated_dims(terms[0], nest))
    return terms[0] if is_reduced else None


def _repeated_dims(access: Access, nest: PerfectNest) -> list[int]:
    """Those that follow the same loop as an earlier one, if all surely stay in range."""
    seen, repeated = set(), []
    for dim, index in enumerate(access.indices):
        terms, offset = linear(index)
        loop = next(iter(terms), None)
        if len(terms) != 1 or not isinstance(loop, Variable) or nest.extents[loop] == 1:
            continue
        ends = offset, offset + terms[loop] * (nest.extents[loop] - 1)
        if min(ends) < 0 or max(ends) >= access.buffer.shape[dim]:
            return []
        repeated += [dim] * (loop in seen)
        seen.add(loop)
    return repeated
