"""Run a cyclic loop over a rank's local indices, so that it is dense in the operands that follow it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from meshdsl.graph.statements import Access, Body, Buffer, For, Statement, map_statements, rewrite
from meshdsl.scalar.expressions import Scalar, Variable, binary
from meshdsl.sharding.cyclic import Dealing


class DealtLoop(NamedTuple):
    dealing: Dealing
    position: Scalar
    """This rank's."""
    local_span: range
    """The local indices of all ranks."""

    def local_bound(self, index: Scalar) -> Scalar:
        bound: Scalar = self.dealing.local_bound(index, self.position, clip)
        return bound


def clip(index: Scalar, least: int, most: int) -> Scalar:
    return binary("arith.minsi", binary("arith.maxsi", index, least), most)


def in_local_indices(
    body: Body,
    loops: Mapping[Variable, DealtLoop],
    subscripts: Mapping[Buffer, Sequence[Scalar | None]],
    hoisted: Callable[[str, Scalar], Scalar],
) -> Body:
    """The nest with these loops' variables counting local indices.

    `subscripts` has those of the dealt dimensions. `hoisted` may compute a bound ahead of the nest.
    """

    def localised(_: Access, access: Access) -> Access:
        if access.buffer not in subscripts:
            return access
        pairs = zip(subscripts[access.buffer], access.indices, strict=True)
        return replace(access, indices=tuple(local or natural for local, natural in pairs))

    def with_local_bounds(statement: Statement) -> Statement:
        if not isinstance(statement, For) or not (loop := loops.get(statement.variable)):
            return statement
        lower = hoisted(f"{statement.variable.name}.lower", loop.local_bound(statement.lower))
        upper = hoisted(f"{statement.variable.name}.upper", loop.local_bound(statement.upper))
        if statement.values is None:
            return replace(statement, lower=lower, upper=upper)
        upper = binary("arith.minsi", upper, lower + 1)  # So that the analyses still see one iteration.
        return replace(statement, lower=lower, upper=upper, values=loop.local_span)

    natural: dict[Scalar, Scalar] = {x: loop.dealing.natural(x, loop.position) for x, loop in loops.items()}
    return map_statements(rewrite(body, natural, localised), with_local_bounds)
