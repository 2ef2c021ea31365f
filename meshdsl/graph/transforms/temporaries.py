"""Remove the temporaries by which the cells of a wavefront would depend on each other.

A scalar that is declared once and set anew in each iteration moves into its loop. A total moves into the
element that it ends in, so that it can pass from tile to tile. Loops over the same slice of a row become one.
"""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from meshdsl.graph.analysis.dependences import Dependences
from meshdsl.graph.function import Function
from meshdsl.graph.statements import (
    Assign,
    Body,
    Buffer,
    Check,
    Declare,
    For,
    Load,
    Statement,
    Store,
    accesses,
    all_operands,
    bodies,
    declared,
    defined,
    for_loops,
    is_padded,
    map_statements,
    redirected,
    replaced,
    rewrite,
    static_span,
    stores,
    touches,
    transitive_leaves,
    walk,
    written,
)
from meshdsl.scalar.expressions import Variable, constant
from meshdsl.scalar.linear import linear, same_indices


class ScalarHomes:
    """A scalar's homes are loops whose iterations each set it first, and outside which nothing reads it."""

    def __init__(self, function: Function) -> None:
        self._function, self._exposed = function, set[Buffer]()

    def of(self, scalar: Buffer) -> frozenset[Variable]:
        is_private = scalar not in self._exposed and scalar not in self._escaping
        return (is_private and _homes(self._function.body, scalar)) or frozenset()

    def note_rewrite(self, body: Body) -> None:
        """Fission may move a read that only the last iteration makes into a loop of its own."""
        self._exposed.update(each for each in written(body) if each.size == 1 and _homes(body, each) is None)

    @cached_property
    def _escaping(self) -> set[Buffer]:
        function = self._function
        kept = tuple(each for each in function.names if each.name in function.kept)
        assignments = (each for each in walk(function.body) if isinstance(each, Assign))
        renamed = (buffer for each in assignments for buffer in each.sources + each.targets)
        return {*replace(function, names=kept).observable_buffers(), *renamed}


def _homes(body: Body, scalar: Buffer) -> frozenset[Variable] | None:
    """The innermost. None if the body may read what was there before one of its loops began."""
    found = frozenset[Variable]()
    for statement in (each for each in body if touches([each], scalar) and not isinstance(each, Store)):
        inner = [_homes(each, scalar) for each in bodies(statement)]
        if inner and None not in inner:
            found = found.union(*filter(None, inner))
        elif isinstance(statement, For) and isinstance(_first_use(statement.body, scalar), Store):
            found |= {statement.variable}
        else:
            return None
    return found


def _first_use(body: Body, buffer: Buffer) -> Statement:
    return next(each for each in body if touches([each], buffer))


def without_temporaries(nest: For, homes: ScalarHomes) -> For:
    """The same nest, if none of the rewrites applies."""
    for scalar in dict.fromkeys(each.buffer for each in stores([nest]) if each.buffer.size == 1):
        nest = _localised(nest, scalar, homes.of(scalar))
    while forwarded := _forward_total(nest):
        nest = forwarded
    return _fused(nest) or nest


def _localised(nest: For, scalar: Buffer, homes: frozenset[Variable]) -> For:
    loops = [each for each in for_loops([nest]) if each.variable in homes and touches([each], scalar)]
    is_home = any(isinstance(x, Declare) and x.buffer is scalar for each in loops for x in each.body)
    if not loops or is_home:
        return nest

    def localise(statement: Statement) -> Statement:
        if not isinstance(statement, For):
            return statement
        if not touches(statement.body, scalar):
            return replace(statement, body=_undeclared(statement.body, scalar))
        if statement.variable not in homes:
            return statement
        own = replace(scalar)
        return replace(statement, body=(Declare(own), *redirected(statement.body, scalar, own, tuple)))

    (result,) = map_statements((nest,), localise)
    assert isinstance(result, For)
    return result


def _undeclared(body: Body, buffer: Buffer) -> Body:
    return tuple(each for each in body if not (isinstance(each, Declare) and each.buffer is buffer))


def _forward_total(nest: For) -> For | None:
    """`w = b[i]; for j: w -= …; x[i] = w / d` becomes `x[i] = b[i]; for j: x[i] -= …; x[i] /= d`."""
    for loop in for_loops([nest]):
        summed = {each.buffer for each in stores(x for x in loop.body if isinstance(x, For))}
        for total in (x.buffer for x in loop.body if isinstance(x, Declare) and x.buffer in summed):
            if total.size == 1 and (store := _final_store(nest, loop, total)):
                (result,) = replaced((nest,), {loop: (_summing_in_place(loop, total, store),)})
                assert isinstance(result, For)
                return result
    return None


def _summing_in_place(loop: For, total: Buffer, store: Store) -> For:
    moved = redirected(_undeclared(loop.body, total), total, store.buffer, lambda _: store.indices)
    return replace(loop, body=_without_idle_stores(moved))


def _final_store(nest: For, loop: For, total: Buffer) -> Store | None:
    """The store after the total's last use, if nothing touches its element while the total lasts."""
    uses = [at for at, each in enumerate(loop.body) if touches([each], total)]
    end = next((at for at, each in enumerate(loop.body) if at > uses[-1] and stores([each])), uses[-1])
    store, between = loop.body[end], loop.body[uses[0] : end]
    if (
        not isinstance(store, Store)
        or store.buffer.element != total.element
        or store.buffer in declared([nest])
    ):
        return None
    if any(leaf in defined(loop.body) for index in store.indices for leaf in index.leaves):
        return None
    if any(isinstance(x, Check) for x in walk(between)) or any(map(is_padded, accesses(between))):
        return None
    dependences = Dependences((nest,))
    site = dependences.sites[store]
    others = (dependences.sites[each] for each in accesses(between) if each.buffer is store.buffer)
    at_once = dependences.pairs(equal=site.loops)
    return store if all((dependences.between(each, site) & at_once).is_empty() for each in others) else None


def _without_idle_stores(body: Body) -> Body:
    """Without the stores of what was just loaded from the same element, nor the loads that only they use."""
    idle = [
        store
        for load, store in pairwise(body)
        if isinstance(store, Store)
        and isinstance(load, Load)
        and store.value is load
        and store.buffer is load.buffer
        and same_indices(store.indices, load.indices)
    ]
    rest = [each for each in body if each not in idle]
    needed = transitive_leaves(all_operands(rest))
    return tuple(each for each in rest if not isinstance(each, Load) or each in needed)


def _fused(nest: For) -> For | None:
    """The loops over a row as one, if each iteration keeps to the same column of all that they write."""
    loops = [each for each in nest.body if isinstance(each, For)]
    others = [each for each in nest.body if each not in loops]
    changed, scratch = {each.buffer for each in stores([nest])}, declared(others)
    if len(loops) < 2 or len({static_span(x) for x in loops}) > 1 or not static_span(loops[0]):
        return None
    if not all(isinstance(x, Declare) or (isinstance(x, Load) and x.buffer not in changed) for x in others):
        return None
    column = loops[0].variable
    body = tuple(x for each in loops for x in rewrite(each.body, {each.variable: column}))
    if any(each.values for each in loops) or for_loops(body):
        return None
    for buffer in changed - declared(body):
        forms = [list(map(linear, each.indices)) for each in accesses(body) if each.buffer is buffer]
        if not any(
            dim[0].terms == {column: 1} and all(x == dim[0] for x in dim) for dim in zip(*forms, strict=True)
        ):
            return None
    if any(len(each.shape) > 1 for each in scratch) or any(map(is_padded, accesses(body))):
        return None
    for buffer in (each.buffer for each in others if isinstance(each, Declare)):
        scalar = Buffer.of_shape(buffer.name, (), buffer.element, buffer.location)
        body = (Declare(scalar), *redirected(body, buffer, scalar, lambda _: (constant(0),)))
    ahead = (each for each in others if isinstance(each, Load))
    return replace(nest, body=(*ahead, replace(loops[0], body=body)))
