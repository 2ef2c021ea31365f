"""Free a loop whose only dependences come from one pivot iteration, as Floyd-Warshall's rows do from row `k`.

Earlier iterations read the pivot's slab as it was, and later ones as its own iteration leaves it. Both are
made ahead of the loop, which is then parallel, and gives the same results bit for bit.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from meshdsl.graph.analysis.dependence_queries import LoopDependences
from meshdsl.graph.analysis.dependences import Dependences
from meshdsl.graph.analysis.work import operations
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Check,
    Declare,
    For,
    Load,
    Store,
    accesses,
    band,
    defined,
    perfect_nest,
    replaced,
    rewrite,
    spans_over,
    static_span,
    stores,
    walk,
    written,
)
from meshdsl.scalar.expressions import Scalar, compare, select
from meshdsl.scalar.linear import same_indices
from meshdsl.scalar.ranges import value_range

AccessT = TypeVar("AccessT", bound=Access)


def snapshot_pivot(nest: For) -> Body | None:
    """For the outermost loop of the band that carries a dependence. One loop alone has too little work."""
    loops, changed = band((nest,)), written([nest])
    if len(loops) < 2 or any(len(each.shape) < 2 for each in changed):
        return None
    found = {loop: _pivot_reads(nest, loop) for loop in loops}
    if not any(found.values()):
        return None
    dependences = Dependences((nest,))
    loop = next((each for each in loops if LoopDependences(each, dependences).shared_buffers()), None)
    if not loop or not (pivot := found[loop]):
        return None
    if any(isinstance(each, Check) for each in walk(replaced((nest,), {loop: ()}))):
        return None  # It would run again, on the buffers as they were.
    dims, reads = pivot
    if 2 * sum(_slab(*each).size for each in dims.items()) > operations((nest,)):
        return None  # It works on so little of its buffers that the two copies would take longer.
    same_iteration = dependences.pairs(equal=(loop.variable,))
    for read in reads:
        flows = (dependences.between(x, dependences.sites[read]) for x in dependences.writes(read.buffer))
        if not all((flow & same_iteration).is_empty() for flow in flows):
            return None
    return _with_snapshots(nest, loop, dims, reads)


def _pivot_reads(nest: For, loop: For) -> tuple[dict[Buffer, int], list[Load]] | None:
    """If each written buffer is touched only in the iteration's own slab and in one pivot's.

    The slabs' dimensions, and the loads from the pivot's.
    """
    dims: dict[Buffer, int] = {}
    for store in (each for each in stores([loop]) if each.buffer in written([nest])):
        own = [dim for dim, index in enumerate(store.indices) if same_indices((index,), (loop.variable,))]
        if not own or dims.setdefault(store.buffer, own[0]) != own[0]:
            return None
    indices = {each: each.indices[dims[each.buffer]] for each in accesses([loop]) if each.buffer in dims}
    reads = [
        each
        for each, index in indices.items()
        if isinstance(each, Load) and not same_indices((index,), (loop.variable,))
    ]
    if not reads or any(each.padding or each.periodic for each in indices if isinstance(each, Load)):
        return None
    pivot, span = indices[reads[0]], static_span(loop)
    if not span or not pivot.leaves or not pivot.leaves.isdisjoint(defined([nest])):
        return None
    values = value_range(pivot)
    spans = span, *(range(buffer.shape[dim]) for buffer, dim in dims.items())
    is_inside = values and all(values[0] in each and values[-1] in each for each in spans)
    return (dims, reads) if is_inside and all(same_indices((indices[x],), (pivot,)) for x in reads) else None


def _with_snapshots(nest: For, loop: For, dims: dict[Buffer, int], reads: Sequence[Load]) -> Body:
    pivot = reads[0].indices[dims[reads[0].buffer]]
    before, after = ({each: _slab(each, dim) for each, dim in dims.items()} for _ in range(2))

    def in_slab(access: AccessT, slabs: dict[Buffer, Buffer]) -> AccessT:
        if (dim := dims.get(access.buffer)) is None:
            return access
        return replace(
            access, buffer=slabs[access.buffer], indices=access.indices[:dim] + access.indices[dim + 1 :]
        )

    copies: Body = ()
    for buffer, dim in dims.items():
        at = tuple(spans := spans_over(before[buffer].shape))
        element = Load(buffer.element, buffer, (*at[:dim], pivot, *at[dim:]), loop.location)
        for source, slab in (element, before[buffer]), (in_slab(element, before), after[buffer]):
            copy = source, Store(slab, at, source, loop.location)
            copies += Declare(slab), *perfect_nest(spans, copy, loop.location)
    own_iteration = rewrite(loop.body, {loop.variable: pivot}, lambda _, access: in_slab(access, after))

    versions = {read: (in_slab(read, after), in_slab(read, before)) for read in reads}
    is_later, new = compare("sgt", loop.variable, pivot), dict[Scalar, Scalar]()

    def from_snapshots(old: Access, access: Access) -> Scalar | Store:
        return select(is_later, *(new[each] for each in versions[old])) if old in versions else access

    freed = rewrite(replaced((nest,), {x: (*versions[x], x) for x in reads}), new, from_snapshots)
    return *copies, *replaced((nest,), {loop: own_iteration}), *freed


def _slab(buffer: Buffer, dim: int) -> Buffer:
    shape = buffer.shape[:dim] + buffer.shape[dim + 1 :]
    return Buffer(f"{buffer.name}[…]", shape, buffer.element, buffer.location)
