"""Decide what a loop of the source becomes: kernels, or control flow around kernels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from meshdsl.graph.analysis.loop_kinds import NestAnalysis
from meshdsl.graph.analysis.nests import as_nest_kernel
from meshdsl.graph.analysis.structured import as_linalg_kernel
from meshdsl.graph.analysis.subscripts import bound_subscript, linearize_subscripts
from meshdsl.graph.analysis.work import operations
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.graph.statements import (
    Body,
    Buffer,
    For,
    Store,
    accesses,
    band,
    bodies,
    declared,
    loads,
    rewrite,
    static_span,
    stores,
    written,
)
from meshdsl.graph.transforms.accumulator_forwarding import forward_accumulator
from meshdsl.graph.transforms.array_expansion import expand_accumulator
from meshdsl.graph.transforms.bounds_checks import insert_inner_checks
from meshdsl.graph.transforms.check_peeling import (
    check_as_reduction,
    check_slices,
    clip_loops,
    skipped_checks,
)
from meshdsl.graph.transforms.fission import fission
from meshdsl.graph.transforms.gather_hoisting import hoist_gathers
from meshdsl.graph.transforms.guard_loops import guard_constant_subscripts, guard_dims
from meshdsl.graph.transforms.if_conversion import if_convert
from meshdsl.graph.transforms.strip_mining import strip_mine
from meshdsl.graph.transforms.torch_argmax import track_argmax_value
from meshdsl.scalar.expressions import Variable
from meshdsl.scalar.quasi_affine import induction_symbol

_LEAST_INNER_WORK = 8
"""A loop along an array isn't opened up for the sake of an inner loop with fewer operations than this."""
_SELF_CHECKING = "whether its subscripts are in range depends on what it writes"


@dataclass(frozen=True)
class Sequential:
    """A loop that every rank nodes through, because what can be split lies inside it."""

    loop: For
    reason: str


def raised(statement: For | Store, tensor_of: Callable[[Buffer], Tensor]) -> Kernel | Sequential | Body:
    """One step of raising: a kernel, a sequential loop, or simpler statements to raise in their turn."""
    if isinstance(statement, For) and (statements := track_argmax_value(statement)):
        return statements
    if (flat := if_convert((statement,))) and _reduces(
        as_linalg_kernel(guard_constant_subscripts(flat), Tensor)
    ):
        return flat
    plain = guard_constant_subscripts((statement,))
    if kernel := as_linalg_kernel(plain, tensor_of):
        return kernel
    if isinstance(statement, For) and (statements := forward_accumulator(statement)):
        return statements
    if isinstance(statement, For) and len(pieces := fission(statement)) > 1:
        return tuple(each for piece in pieces for each in piece)
    body = linearize_subscripts(plain)
    if kernel := as_linalg_kernel(body, tensor_of):
        return kernel

    nest = NestAnalysis(body)
    if nest.spans and all(span == range(0) for span in nest.spans):
        return only_checks(statement)
    for loop in band((statement,)):
        needs_slabs = loop.variable not in nest.splittable and not nest.carries_dependence(loop.variable)
        if needs_slabs and (statements := strip_mine((statement,), loop)):
            return linearize_subscripts(statements)
    if isinstance(statement, For) and not _distributes(nest) and _holds_kernels(statement):
        obstacles = dict(zip((loop.variable for loop in nest.band), nest.obstacles, strict=True))
        return Sequential(
            statement, obstacles[statement.variable] or "its iterations all work on the same elements"
        )
    checked = insert_inner_checks(body, of_loaded=True)
    spans = {loop: nest.spans[at] or range(0) for loop, at in nest.splittable.items()}
    if isinstance(statement, For) and (skipped := skipped_checks(checked, spans)):
        if any(nest.dependences.sees_writes(load) for each in skipped for load in loads(each)):
            return Sequential(statement, _SELF_CHECKING)
        return (*(check_as_reduction(each, statement.location) for each in skipped), *clip_loops(body, spans))
    if statements := expand_accumulator(body, _private(nest)):
        return statements
    # A fetch checks the subscripts that are loaded.
    fetches, fetching_body = hoist_gathers(insert_inner_checks(body, of_loaded=False))
    if fetches:
        return fetches + fetching_body
    if (dims := _unowned(nest)) or checked != body:
        nest = NestAnalysis(guard_dims(checked, dims) if dims else checked)
    return as_nest_kernel(nest, tensor_of)


def only_checks(statement: For | Store) -> Sequential | Body:
    """What is left of a nest that can store nothing in range."""
    checked = insert_inner_checks((statement,), of_loaded=True)
    lone = list(check_slices(checked, among=checked))
    if isinstance(statement, For) and any(
        x.buffer in declared(checked) for each in lone for x in loads(each)
    ):
        return Sequential(statement, _SELF_CHECKING)
    return tuple(check_as_reduction(each, statement.location) for each in lone)


def _reduces(kernel: Kernel | None) -> bool:
    return kernel is not None and any(output.combiner for output in kernel.outputs)


def _distributes(nest: NestAnalysis) -> bool:
    """Whether some loop of the source can be split, so that some buffer is split with it."""
    loops = {variable: at for variable, at in nest.splittable.items() if nest.band[at].values is None}
    sites = nest.dependences.sites.values()
    space = nest.dependences.space
    return any(
        bound_subscript(space, site, dim, loops).terms
        for site in sites
        for dim in range(len(site.subscripts))
    )


def _holds_kernels(loop: For) -> bool:
    indices = [index for access in accesses([loop]) for index in access.indices]
    along_array = any(loop.variable in index.leaves for index in indices)
    for inner in _outermost_loops(
        rewrite(loop.body, {loop.variable: induction_symbol(loop.variable.name, loop.lower, loop.upper)})
    ):
        if along_array and static_span(inner) is not None and operations((inner,)) < _LEAST_INNER_WORK:
            continue
        for piece in filter(written, fission(inner) if stores([inner]) else []):
            nest = NestAnalysis(piece)
            # A reduction of changing length, as in a triangular solve, is too little to send messages for.
            if any(nest.is_parallel(at) or static_span(nest.band[at]) for at in nest.splittable.values()):
                return True
        if _holds_kernels(inner):
            return True
    return False


def _outermost_loops(body: Body) -> Iterator[For]:
    for statement in body:
        if isinstance(statement, For):
            yield statement
        else:
            for inner in bodies(statement):
                yield from _outermost_loops(inner)


def _private(nest: NestAnalysis) -> list[Buffer]:
    variables, dependences = tuple(nest.splittable), nest.dependences
    return [
        buffer
        for buffer, roles in nest.roles.items()
        if len(roles.lastprivate) == len(nest.band)
        and dependences.overwrites(buffer)
        and all(dependences.is_covered(read, variables) for read in dependences.reads(buffer))
    ]


def _unowned(nest: NestAnalysis) -> list[int]:
    """The dimensions of the one written buffer that no loop owns, and that run-time values index."""
    if len(nest.roles) != 1:
        return []
    ((buffer, roles),) = nest.roles.items()
    owned = {dim for dim, _ in roles.slabs.values()}
    indices = nest.dependences.writes(buffer)[0].access.indices
    return [
        dim
        for dim, index in enumerate(indices)
        if dim not in owned and not all(isinstance(leaf, Variable) for leaf in index.leaves)
    ]
