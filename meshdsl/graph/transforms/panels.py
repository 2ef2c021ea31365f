"""Hoist the panel that a nest reads of a matrix into a gather ahead of it, so that only that is sent.

In `A[e:, e:] -= A[e:, k:e] @ A[k:e, e:]`, any column may be among `k:e`, but only a few are at a time.
"""

from dataclasses import replace
from typing import NamedTuple

from meshdsl.graph.analysis.dependences import Dependences
from meshdsl.graph.analysis.reductions import addition
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    For,
    Load,
    declared,
    for_loops,
    is_padded,
    loads,
    rewrite,
)
from meshdsl.graph.transforms.gather_hoisting import gather
from meshdsl.scalar.expressions import Scalar, Symbol, Variable, substitute
from meshdsl.scalar.linear import linear, simplified
from meshdsl.scalar.ranges import value_range

_LEAST_PANELS = 4
"""A window is a panel if its dimension has room for this many."""


class _Panel(NamedTuple):
    table: Buffer
    dim: int
    start: Scalar
    width: int


def hoist_panels(body: Body) -> Body | None:
    """The gathers, followed by the body, which now reads their results. None if it reads no panel."""
    panels = {load: panel for load in loads(body) if (panel := _panel(load, body))}
    if not panels:
        return None
    dependences = Dependences(body)
    panels = {load: panel for load, panel in panels.items() if not dependences.sees_writes(load)}
    gathers = {panel: _gather(panel, load) for load, panel in panels.items()}

    def redirect(old: Access, new: Access) -> Access:
        if not isinstance(old, Load) or not (panel := panels.get(old)):
            return new
        others = (index for dim, index in enumerate(new.indices) if dim != panel.dim)
        offset = simplified(new.indices[panel.dim] - panel.start)
        return replace(new, buffer=gathers[panel][0], indices=(offset, *others))

    hoisted = tuple(statement for _, statements in gathers.values() for statement in statements)
    return hoisted + rewrite(body, {}, redirect) if hoisted else None


def _panel(load: Load, body: Body) -> _Panel | None:
    """Only a loop whose range moves must read it again and again, so that the copy is little beside that."""
    around = [loop for loop in for_loops(body) if loop.values is None and load in loads(loop.body)]
    leaves = {leaf for index in load.indices for leaf in index.leaves}
    if not any(loop.variable not in leaves and _moves(loop.upper - loop.lower) for loop in around):
        return None
    if is_padded(load) or load.buffer in declared(body) or not addition(load.type):
        return None
    if any(isinstance(leaf, Load) for leaf in leaves):
        return None
    windows = (_window(load, dim, loop) for dim in range(len(load.indices)) for loop in around)
    return next(filter(None, windows), None)


def _window(load: Load, dim: int, loop: For) -> _Panel | None:
    index = load.indices[dim]
    start = substitute(index, {loop.variable: loop.lower})
    if linear(index).terms.get(loop.variable) != 1 or not _moves(start) or not _moves(start + loop.upper):
        return None
    trips, most = value_range(loop.upper - loop.lower), load.buffer.shape[dim] // _LEAST_PANELS
    is_plain = loop.variable not in simplified(index - loop.variable).leaves
    return (
        _Panel(load.buffer, dim, start, trips[-1]) if is_plain and trips and 1 < trips[-1] <= most else None
    )


def _moves(scalar: Scalar) -> bool:
    """Whether it depends on loops around the nest, and on nothing else."""
    return bool(scalar.leaves) and all(isinstance(leaf, Symbol) and leaf.values for leaf in scalar.leaves)


def _gather(panel: _Panel, load: Load) -> tuple[Buffer, Body]:
    table, offset = panel.table, Variable("index", "panel")
    others = [dim for dim in range(len(table.shape)) if dim != panel.dim]
    shape = (panel.width, *(table.shape[dim] for dim in others))
    buffer = Buffer.of_shape(f"{table.name}[…]", shape, load.type, load.location)
    each = replace(load, indices=(panel.start + offset,) * len(table.shape))
    return buffer, gather(each, buffer, {offset: range(panel.width)}, others, [panel.dim], (), ())
