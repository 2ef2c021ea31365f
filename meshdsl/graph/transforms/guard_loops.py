"""Guard loops: a one-iteration loop for a subscript that has none, so that its dimension can be split.

`H[x] += 1` becomes `for g in [x, x + 1): H[g] += 1`. With `g` split, only the owner of `H[x]` does anything.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from meshdsl.errors import Location
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Check,
    For,
    If,
    Load,
    band,
    defined,
    redirected,
    stores,
    walk,
    written,
)
from meshdsl.scalar.expressions import Scalar, Variable, binary
from meshdsl.scalar.linear import linear


def guard(
    variable: Variable, index: Scalar, buffer: Buffer, dim: int, body: Body, location: Location
) -> Body:
    """The body in a loop that runs once, at the index. A check of it must run even if it is out of range."""
    extent, data = buffer.shape[dim], {leaf for leaf in index.leaves if not isinstance(leaf, Variable)}
    if any(isinstance(each, Check) and each.condition.leaves & data for each in walk(body)):
        index = binary("arith.minsi", binary("arith.maxsi", index, 0), extent - 1)
    return (For(variable, index, index + 1, body, location, values=range(extent)),)


def guard_variable(buffer: Buffer, dim: int) -> Variable:
    return Variable("index", f"{buffer.name}[{dim}]")


def guard_constant_subscripts(body: Body) -> Body:
    """Guards the constant subscripts of the stores. A body with no loop at all gets at least one."""
    if len(changed := written(body)) != 1:
        return body
    first = next(store for store in stores(body) if store.buffer in changed)
    fixed = [
        dim for dim, index in enumerate(first.indices) if _is_fixed_inside(index, first.buffer.shape[dim])
    ]
    wide = [dim for dim in fixed if first.buffer.shape[dim] > 1]
    return guard_dims(body, wide if wide or band(body) else fixed[:1])


def _is_fixed_inside(index: Scalar, extent: int) -> bool:
    """A guard would skip a store that is out of range, where it must stop the run."""
    return not linear(index).terms and linear(index).offset in range(extent)


def guard_dims(body: Body, dims: Collection[int]) -> Body:
    """Guards these dimensions of the one buffer that is written, where all its stores agree on the index."""
    for dim in reversed(list(dims)):
        (buffer,) = written(body)
        first, *others = (store for store in stores(body) if store.buffer is buffer)
        if all(linear(store.indices[dim]) == linear(first.indices[dim]) for store in others):
            body = guard_subscript(body, first, dim)
    return body


def guard_subscript(body: Body, access: Access, dim: int) -> Body:
    return _inserted(body, access, dim, access.indices[dim].leaves & defined(body)) or body


def _inserted(body: Body, access: Access, dim: int, pending: frozenset[Scalar]) -> Body | None:
    """The body with the guard as early as its index is known, if that is ahead of all stores."""
    index, variable = access.indices[dim], guard_variable(access.buffer, dim)

    def use_variable(indices: Sequence[Scalar]) -> tuple[Scalar, ...]:
        is_guarded = linear(indices[dim]) == linear(index)
        return *indices[:dim], variable if is_guarded else indices[dim], *indices[dim + 1 :]

    for at, statement in enumerate(body):
        if not pending:
            rest = redirected(body[at:], access.buffer, access.buffer, use_variable)
            return body[:at] + guard(variable, index, access.buffer, dim, rest, access.location)
        if isinstance(statement, Load):
            pending -= {statement}
        elif stores([statement]):
            if not isinstance(statement, For | If) or len(stores(statement.body)) < len(stores(body)):
                return None
            known = {statement.variable} if isinstance(statement, For) else set()
            inner = _inserted(statement.body, access, dim, pending - known)
            return inner and (*body[:at], replace(statement, body=inner), *body[at + 1 :])
    return None
