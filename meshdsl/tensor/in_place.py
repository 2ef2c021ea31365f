"""When an op may update a loop-carried tensor in its own buffer, and which loops only update tiles."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.elements import tensors_in
from meshdsl.tensor.ir import (
    ForOp,
    IfOp,
    LoopOp,
    Op,
    RoutineOp,
    ScalarOp,
    TensorBlock,
    UpdateOp,
    Value,
    WhileOp,
)
from meshdsl.tensor.nests import as_linalg_product, loop_extents
from meshdsl.tensor.traversal import expressions, finals, has_output, operands, regions, results, walk

Position = tuple[float, ...]
"""An op's number in each block around it, with the number of the region between each two."""


class Liveness:
    """The uses of the tensors in a loop's body."""

    def __init__(self, loop: ForOp) -> None:
        self._positions: dict[Op, Position] = {}
        self._uses: dict[Value, list[tuple[Position, Sequence[Value]]]] = defaultdict(list)
        """Where each is used, and the values that may take over its buffer there."""
        self._visit(loop.body, (), loop, finals(loop))

    def _visit(self, block: TensorBlock, outer: Position, owner: Op, yields: Iterable[Value]) -> None:
        for number, op in enumerate(block.ops):
            here = self._positions[op] = (*outer, number)
            is_read_inside = isinstance(op, WhileOp) or (isinstance(op, UpdateOp) and loop_extents(op))
            for value in tensors_in(expressions(op)):
                self._uses[value].append((here if is_read_inside else (*outer, number - 0.5), ()))
            taken = [x.source for x in op.carried] if isinstance(op, LoopOp) else operands(op)
            for value in () if isinstance(op, IfOp) else taken:
                self._uses[value].append((here, results(op)))
            for side, region in enumerate(regions(op)):
                ends = (
                    op.yields[side] if isinstance(op, IfOp) else finals(op) if isinstance(op, LoopOp) else ()
                )
                self._visit(region, (*here, side), op, ends)
        for value in yields:
            self._uses[value].append(((*outer, len(block.ops)), results(owner)))

    def is_last_use(self, value: Value, op: Op, shares_buffer: Callable[[Value], bool]) -> bool:
        """Whether all other uses of an operand, and of its views, are over when the op begins."""
        here, uses = self._positions[op], list(self._uses[value])
        uses.remove((here, results(op)))
        while uses:
            position, heirs = uses.pop()
            if not _is_over_before(position, here):
                return False
            uses += [use for each in filter(shares_buffer, heirs) for use in self._uses[each]]
        return True


def _is_over_before(use: Position, op: Position) -> bool:
    """Whether the use comes first, or lies in the other branch of an `IfOp`."""
    for depth, (theirs, ours) in enumerate(zip(use, op, strict=False)):
        if theirs != ours:
            return depth % 2 == 1 or theirs < ours
    return False


def walks_over_tiles(loop: ForOp) -> bool:
    """Whether a loop changes each of its tensors only at places that follow from its index."""
    derived: set[Scalar] = {loop.index}
    tile_updates: set[Value] = set()
    for op in walk(loop.body):
        match op:
            case RoutineOp():
                return False
            case ScalarOp() if not derived.isdisjoint(op.expression.leaves):
                derived.add(op.ref)
            case UpdateOp() if not as_linalg_product(op):
                if any(not derived.isdisjoint(index.leaves) for index in op.indices):
                    tile_updates.update(op.results)
            case ForOp() | IfOp():
                sides = op.yields if isinstance(op, IfOp) else [finals(op)]
                for result, *ends in zip(op.results, *sides, strict=True):
                    tile_updates.update([result] if tile_updates.intersection(ends) else [])
    return tile_updates.issuperset(finals(loop)) and not has_output(loop)
