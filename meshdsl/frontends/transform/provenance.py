"""Which op of the source each op of the transformed program came from.

Transforms drop attributes, but give what they build the location of the op that it replaces. So each op's
location gets a serial number, in the place of its column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import linalg

from meshdsl.errors import Location
from meshdsl.frontends.mlir.locations import escaped, file_location, mlir_location
from meshdsl.frontends.mlir.source import ParsedSource
from meshdsl.mlir.traversal import blocks, body, operations, producer, users

LOOPS = ("scf.for", "affine.for", "scf.forall", "scf.parallel", "affine.parallel")

Axis = tuple[int, int, int]
"""An operand of a linalg op, its rank, and one of its dimensions."""


@dataclass(frozen=True, eq=False)
class SourceOp:
    kind: str
    location: Location
    names: tuple[str, ...]
    """Of its results."""
    used: tuple[bool, ...]
    """Whether each result has users."""
    loops: dict[Axis, str]
    """Of a linalg op: the loop that runs along each axis."""
    variables: dict[int, str]
    """The operands that are variables of loops, by position."""


class Provenance:
    """Numbers the ops of a source. `raised` has the loops' names of the linalg ops that stand for nests."""

    def __init__(self, source: ParsedSource, raised: Mapping[ir.Value, Sequence[str]]) -> None:
        self._is_escaped = source.is_exported
        ops = list(operations(source.module.operation))
        self._ops = [_described(op, source, raised) for op in ops]
        arguments = [argument for op in ops for block in blocks(op) for argument in block.arguments]
        self.arguments = {each: source.name(each) for each in arguments}
        """The names of the source's block arguments."""
        for argument, name in self.arguments.items():
            argument.set_location(self.location(source.location(argument), [name]))
        for number, (op, described) in enumerate(zip(ops, self._ops, strict=True), start=1):
            op.location = ir.Location.file(described.location.file, described.location.line, number)

    def of(self, op: ir.Operation) -> SourceOp | None:
        place = file_location(op.location)
        return self._ops[place.start_col - 1] if place and 0 < place.start_col <= len(self._ops) else None

    def name(self, value: ir.Value) -> str:
        """Of a value of the source."""
        if (op := producer(value)) is None:
            return self.arguments[value]
        described = self.of(op)
        return described.names[value.result_number] if described else ""

    def location(self, where: Location | None, names: Sequence[str]) -> ir.Location:
        return mlir_location(where, [escaped(each) if self._is_escaped else each for each in names])


def is_original(argument: ir.BlockArgument) -> bool:
    """Whether it is one of the source's, or a copy of one. Those have no serial number."""
    place = file_location(argument.location)
    return place is not None and not place.start_col


def is_new_loop(op: ir.Operation) -> bool:
    return not all(map(is_original, induction_variables(op)))


def induction_variables(op: ir.Operation) -> list[ir.BlockArgument]:
    if op.name not in LOOPS:
        return []
    arguments = list(body(op).arguments)
    return arguments[: len(arguments) - len(op.results)] if op.name.endswith(("for", "forall")) else arguments


def is_induction_variable(value: ir.Value) -> bool:
    return not producer(value) and value in induction_variables(value.owner.owner.operation)


def loop_axes(op: ir.Operation) -> dict[Axis, int]:
    """The position of the loop along each axis whose subscript is just that loop. Other ops have none."""
    maps = linalg.get_indexing_maps(op) if op.name.startswith("linalg.") and op.regions else None
    return {
        (operand, len(each.value.results), dim): subscript.position
        for operand, each in enumerate(maps or ())
        for dim, subscript in enumerate(each.value.results)
        if isinstance(subscript, ir.AffineDimExpr)
    }


def _described(op: ir.Operation, source: ParsedSource, raised: Mapping[ir.Value, Sequence[str]]) -> SourceOp:
    loops = (op.results and raised.get(op.results[0])) or source.loop_names(op)
    return SourceOp(
        op.name,
        source.location(op),
        tuple(map(source.name, op.results)),
        tuple(bool(users(each)) for each in op.results),
        {axis: loops[at] if loops else f"d{at}" for axis, at in loop_axes(op).items()},
        {at: source.name(each) for at, each in enumerate(op.operands) if is_induction_variable(each)},
    )
