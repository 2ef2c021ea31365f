"""Forward a constant to the users of its transposed, broadcast or widened copy.

t[k, n] = w[n, k];  y[m, n] += x[m, k] * t[k, n]    becomes    y[m, n] += x[m, k] * w[n, k]
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from meshdsl.graph.function import Function
from meshdsl.graph.simplification.perfect_nests import PerfectNest
from meshdsl.graph.statements import (
    Body,
    Buffer,
    For,
    Load,
    Statement,
    Store,
    bodies,
    loads,
    rewrite,
    with_bodies,
    written,
)
from meshdsl.scalar.expressions import Scalar, is_op, substitute


class _WeightCopy(NamedTuple):
    load: Load
    store: Store


def forward_weights(function: Function) -> Function:
    """A copy that nothing reads any more is left to dead-code elimination."""
    weights, fixed = function.parameters, function.observable_buffers()
    copies: dict[Buffer, _WeightCopy] = {}
    result: list[Statement] = []
    for statement in function.body:
        for buffer in written([statement]) if copies else ():
            copies.pop(buffer, None)
        if isinstance(statement, For) and (nest := PerfectNest.of(statement)):
            if any(load.buffer in copies for load in loads(nest.body)):
                nest = nest._replace(body=_reading_through(nest.body, copies, {}))
                (statement,) = nest.statements(statement.location)
            if (copy := _copy(nest)) and copy.load.buffer in weights and copy.store.buffer not in fixed:
                copies[copy.store.buffer] = copy
        elif isinstance(statement, For) and function.is_transformed:
            (statement,) = _reading_through((statement,), copies, {})
        result.append(statement)
    return replace(function, body=tuple(result))


def _copy(nest: PerfectNest) -> _WeightCopy | None:
    if not (store := nest.store) or not nest.covers(store):
        return None
    value = store.value
    load = value.operands[0] if is_op(value, "arith.extf") else value
    if not isinstance(load, Load) or load not in nest.body or load.padding:
        return None
    has_plain_indices = all(each in nest.extents or not each.leaves for each in load.indices)
    return _WeightCopy(load, store) if has_plain_indices else None


def _reading_through(body: Body, copies: Mapping[Buffer, _WeightCopy], values: dict[Scalar, Scalar]) -> Body:
    result: list[Statement] = []
    for old in body:
        inner = [_reading_through(each, copies, values) for each in bodies(old)]
        (new,) = rewrite([with_bodies(old, [()] * len(inner))], values)
        new = with_bodies(new, inner)
        if isinstance(old, Load) and isinstance(new, Load) and new.buffer in copies and not new.padding:
            load, store = copies[new.buffer]
            at = dict(zip(store.indices, new.indices, strict=True))
            new = Load(load.type, load.buffer, tuple(substitute(x, at) for x in load.indices), new.location)
            values[old] = substitute(store.value, {load: new})
        result.append(new)
    return tuple(result)
