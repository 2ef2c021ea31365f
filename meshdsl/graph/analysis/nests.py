"""Describe any loop nest as a kernel with a `NestBody`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise

from meshdsl.graph.analysis import work
from meshdsl.graph.analysis.dependence_queries import LoopDependences
from meshdsl.graph.analysis.dependences import AccessSite
from meshdsl.graph.analysis.loop_kinds import NestAnalysis
from meshdsl.graph.analysis.ragged_loops import RaggedLoops
from meshdsl.graph.analysis.subscripts import bound_subscript, width
from meshdsl.graph.index_tables import IndexTable
from meshdsl.graph.kernels import (
    AccessMap,
    Kernel,
    KernelOutput,
    Kind,
    Loop,
    NestBody,
    Operand,
    Subscript,
    Tensor,
)
from meshdsl.graph.statements import (
    Access,
    Buffer,
    For,
    declared,
    for_loops,
    loads,
    rewrite,
    stores,
    walk,
    written,
)
from meshdsl.graph.wavefronts import Wavefront
from meshdsl.scalar.linear import linear

_MAX_NEIGHBOUR = 16
"""A load that is farther than this from the stores to its buffer reads from a window of its own."""
_RECURRENCE_SLOWDOWN = 8.0
"""Of an inner loop with a recurrence, which can't be vectorised."""
_TILED_PRODUCT_SLOWDOWN = 2.0
"""Of a wavefront's products, which are small, and leave the terms within a tile to plain loops."""


def as_nest_kernel(
    nest: NestAnalysis, tensor_of: Callable[[Buffer], Tensor], wavefront: Wavefront | None = None
) -> Kernel:
    dependences, local = nest.dependences, declared(nest.body)
    writes = {buffer: _writes(nest, buffer) for buffer in nest.patterns}
    band_variables = tuple(loop.variable for loop in nest.band)
    guards = {at for at, loop in enumerate(nest.band) if loop.values is not None}
    reads: dict[Buffer, list[AccessMap]] = {buffer: [] for buffer in writes}
    snapshots: dict[Buffer, Buffer] = {}
    redirected: dict[Access, Buffer] = {}
    for load in loads(nest.body):
        buffer, site = load.buffer, dependences.sites[load]
        if buffer in local or (buffer in writes and dependences.is_covered(site, band_variables)):
            continue
        access_map = _access_map(nest, site)
        # An accumulator is read where it is written, or each rank would add the initial value again.
        may_stand_apart = buffer in writes and not _reduces(nest, buffer)
        if (
            may_stand_apart
            and _is_far(access_map, writes[buffer], guards)
            and not dependences.sees_writes(load)
        ):
            buffer = redirected[load] = snapshots.setdefault(buffer, replace(buffer))
        reads.setdefault(buffer, []).append(access_map)

    originals = {snapshot: buffer for buffer, snapshot in snapshots.items()}
    inputs = {
        buffer: Operand(tensor_of(originals.get(buffer, buffer)), tuple(maps))
        for buffer, maps in reads.items()
        if buffer not in writes
    }
    outputs = [
        KernelOutput(
            tensor_of(buffer),
            tuple(reads[buffer]),
            Tensor(buffer),
            writes[buffer],
            owners={loop: dim for loop, (dim, _) in pattern.slabs.items()},
            overwrites=dependences.overwrites(buffer),
            combiner=pattern.combiner if _reduces(nest, buffer) else None,
            lastprivate=frozenset(pattern.lastprivate),
        )
        for buffer, pattern in nest.patterns.items()
    ]

    ragged = _ragged_trips(nest, inputs)
    loops = [_loop(nest, at, ragged) for at in range(len(nest.band))]
    if wavefront:
        loops[wavefront.row] = replace(loops[wavefront.row], reason=nest.coupling)
    statements = rewrite(nest.body, {}, lambda old, new: replace(new, buffer=redirected.get(old, old.buffer)))
    return Kernel(
        outputs[-1].result.name.partition("#")[0],
        (nest.band or stores(nest.body))[0].location,
        tuple(loops),
        tuple(inputs.values()),
        tuple(outputs),
        work.operations(nest.body, work.mean_trips(ragged)),
        NestBody(band_variables, (*inputs, *writes), statements),
        tuple(_inner_loop(each, nest) for each in for_loops(nest.body) if each not in nest.band),
        _slowdown(nest, wavefront),
        wavefront=wavefront,
    )


def _slowdown(nest: NestAnalysis, wavefront: Wavefront | None) -> float:
    if wavefront and wavefront.has_products:
        return _TILED_PRODUCT_SLOWDOWN
    is_scalar = wavefront and len(nest.splittable) == 1
    return _RECURRENCE_SLOWDOWN if is_scalar or _has_recurrence(nest) else 1.0


def _has_recurrence(nest: NestAnalysis) -> bool:
    if nest.ragged.loops and all(each.combiner for each in nest.patterns.values()):
        return False  # The entries of a sparse row seldom add to the same element.
    loops = [each for each in for_loops(nest.body) if stores([each]) and not each.values]
    innermost = [loop for loop in loops if not any(each in loops for each in walk(loop.body))]
    return any(LoopDependences(loop, nest.dependences).is_recurrence() for loop in innermost)


def _reduces(nest: NestAnalysis, buffer: Buffer) -> bool:
    pattern = nest.patterns[buffer]
    return any(
        loop not in pattern.slabs and loop not in pattern.lastprivate for loop in nest.splittable.values()
    )


def _access_map(nest: NestAnalysis, site: AccessSite) -> AccessMap:
    return tuple(
        nest.ragged_bound(site, dim, nest.splittable)
        or bound_subscript(nest.dependences.space, site, dim, nest.splittable)
        for dim in range(len(site.subscripts))
    )


def _writes(nest: NestAnalysis, buffer: Buffer) -> AccessMap:
    slabs = dict(nest.patterns[buffer].slabs.values())
    subscripts = []
    for dim in range(len(buffer.shape)):
        subscript = slabs.get(dim) or nest.bound_writes(buffer, dim, {})
        assert subscript  # With no loops, there are no slopes that could differ.
        subscripts.append(subscript)
    return tuple(subscripts)


def _is_far(read: AccessMap, write: AccessMap, guards: set[int]) -> bool:
    """Whether a read is too far from the writes for a halo.

    Not if one row is computed from many, as in an elimination: each row would copy all the others.
    """
    return any(
        theirs.terms
        and not (theirs.terms[0][0] in guards and width(mine) > _MAX_NEIGHBOUR)
        and (
            mine.terms != theirs.terms or max(theirs.low - mine.low, mine.high - theirs.high) > _MAX_NEIGHBOUR
        )
        for mine, theirs in zip(read, write, strict=True)
    )


def _ragged_trips(nest: NestAnalysis, inputs: Mapping[Buffer, Operand]) -> work.RaggedTrips:
    """Work is only an estimate, so the example of an argument serves as well as a constant."""
    tables = {
        buffer: buffer.table or IndexTable(buffer.name, sample)
        for buffer, operand in inputs.items()
        if (sample := operand.tensor.sample) is not None and sample.size
    }
    spans = {loop.variable: span for loop, span in zip(nest.band, nest.spans, strict=True) if span}
    return {
        loop: (outer, segments.lengths(spans[outer]))
        for loop, (outer, segments) in RaggedLoops(nest.body, tables.get).loops.items()
        if outer in spans
    }


def _loop(nest: NestAnalysis, at: int, ragged: work.RaggedTrips) -> Loop:
    loop, span, reason = nest.band[at], nest.spans[at] or range(1), nest.sequential_reasons[at]
    kind: Kind = "sequential" if reason else "parallel" if nest.is_parallel(at) else "reduction"
    if at == nest.coupled_loop:
        kind = "coupled"
    plain = Loop(loop.variable.name, span, kind, loop.location, reason, guard=loop.values is not None)
    if reason:
        return plain
    if loop.values:
        return replace(plain, follows=_followed(nest, at))
    if any(outer is loop.variable for outer, _ in ragged.values()):
        profile, points = work.ragged_profile(nest.body, loop.variable, span, ragged)
        return replace(plain, work_profile=profile, work_points=points)
    return replace(plain, work_profile=work.work_profile(nest.body, loop.variable, span))


def _followed(nest: NestAnalysis, at: int) -> Subscript | None:
    terms, offset = linear(nest.band[at].lower)
    for position, outer in enumerate(nest.band[:at]):
        is_all = all(loop.body == (inner,) for loop, inner in pairwise(nest.band[position : at + 1]))
        if is_all and terms.keys() == {outer.variable} and outer.variable in nest.splittable:
            return Subscript(((position, terms[outer.variable]),), offset, offset)
    return None


def _inner_loop(loop: For, nest: NestAnalysis) -> Loop:
    # A fused tile has dozens of loops, and an analysis of each would only choose among reasons.
    is_fused = any(each.is_tile for each in declared(nest.body))
    reason = NestAnalysis((loop,)).sequential_reasons[0] if written([loop]) and not is_fused else ""
    around = f'the loop "{nest.band[-1].variable.name}"' if nest.band else "its nest"
    reason = reason or f"other statements of {around} depend on it"
    return Loop(loop.variable.name, range(0), "sequential", loop.location, reason)
