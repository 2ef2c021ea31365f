"""Accumulate a product in its destination, and not in a scratch scalar or tile that is then copied there.

`s = C[i, j]; for k: s += …; C[i, j] = s` becomes `for k: C[i, j] += …`, which is a perfect nest.
"""

from dataclasses import replace

from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Declare,
    For,
    Load,
    Statement,
    Store,
    accesses,
    all_operands,
    defined,
    for_loops,
    loads,
    replaced,
    rewrite,
    static_span,
    stores,
    transitive_leaves,
    walk,
)
from meshdsl.graph.transforms.array_expansion import adds_product
from meshdsl.scalar.expressions import Scalar, substitute
from meshdsl.scalar.linear import linear, same_indices


def forward_accumulator(nest: For) -> Body | None:
    """The nest with one scratch buffer fewer, if it has such a one."""
    for loop in for_loops([nest]):
        inner = stores(each for each in loop.body if isinstance(each, For))
        for scratch in (each.buffer for each in loop.body if isinstance(each, Declare)):
            is_accumulator = any(store.buffer is scratch and adds_product(store) for store in inner)
            if is_accumulator and (body := _without(scratch, loop.body)):
                return replaced((nest,), {loop: (replace(loop, body=body),)})
    return None


def _without(scratch: Buffer, body: Body) -> Body | None:
    body = tuple(each for each in body if not (isinstance(each, Declare) and each.buffer is scratch))
    users = [at for at, each in enumerate(body) if _touches((each,), scratch)]
    first, last = users[0], users[-1]
    end = last + 1 + isinstance(body[last], Load)
    if not (found := _copy_out(body[last:end], scratch)):
        return None
    variables, store = found
    target = store.buffer
    is_padded = any(load.padding or load.periodic for load in loads(body) if load.buffer is scratch)
    if is_padded or any(
        leaf in defined(body) and leaf not in variables for leaf in transitive_leaves(store.indices)
    ):
        return None

    def redirect(_: Access, access: Access) -> Access:
        if access.buffer is not scratch:
            return access
        position = dict(zip(variables, access.indices, strict=False))
        return replace(access, buffer=target, indices=tuple(substitute(x, position) for x in store.indices))

    (start,) = rewrite(body[first : first + 1], {}, redirect)
    is_idle = _changes_nothing(start, body)
    if any(each.buffer is target for each in stores(body[:last])):
        return None
    if _touches(body[first + is_idle : last], target):
        return None
    reading = loads(body[last:end]) if isinstance(body[last], Load) else []
    rest = (*body[:first], *body[first + is_idle : last], *reading, *body[end:])
    needed = transitive_leaves(all_operands(rest))
    return rewrite((each for each in rest if not isinstance(each, Load) or each in needed), {}, redirect)


def _touches(body: Body, buffer: Buffer) -> bool:
    return any(access.buffer is buffer for access in accesses(body))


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
