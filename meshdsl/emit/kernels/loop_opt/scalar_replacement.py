"""Scalar replacement of an accumulator, as of `x[i]` in `for k: x[i] -= L[i, k] * x[k]`.

LLVM can't tell that `x[k]` is never `x[i]`, so it would store the total in every iteration.
"""

from dataclasses import replace

from meshdsl.graph.analysis.dependence_queries import LoopDependences
from meshdsl.graph.statements import Access, Body, Buffer, Declare, If, Load, Store, rewrite
from meshdsl.scalar.expressions import compare, constant


def promote_accumulator(deps: LoopDependences) -> Body | None:
    for load, store in deps.updates():
        others = [each for each in deps.accesses_of(store.buffer) if each not in (load, store)]
        if others and not load.padding and not any(deps.may_alias(store, other) for other in others):
            return _promote(deps, load, store)
    return None


def _promote(deps: LoopDependences, load: Load, store: Store) -> Body:
    loop, only = deps.loop, (constant(0),)
    total = Buffer.of_shape(f"{store.buffer.name}.total", (), load.type, store.location)

    def redirect(old: Access, new: Access) -> Access:
        return replace(new, buffer=total, indices=only) if old in (load, store) else new

    first, last = replace(load), Load(load.type, total, only, store.location)
    body = (
        *(Declare(total), first, Store(total, only, first, store.location)),
        replace(loop, body=rewrite(loop.body, {}, redirect)),
        *(last, replace(store, value=last)),
    )
    # Where the loop is empty, the element need not exist.
    return (If(compare("slt", loop.lower, loop.upper), body, (), loop.location),)
