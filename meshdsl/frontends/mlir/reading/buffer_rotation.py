"""Memrefs that rotate through a loop's arguments, as in double buffering, when its trip count is dynamic.

Each argument keeps its buffer, and the contents move by `Assign`, which copies nothing. They move back when
the function ends.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from mlir import ir

from meshdsl.frontends.mlir.reading.in_place import ends_before
from meshdsl.frontends.mlir.reading.reader import UNKNOWN_MEMREF, MlirReader
from meshdsl.graph.building.views import Irregular, View
from meshdsl.graph.statements import Assign, Buffer, If
from meshdsl.mlir.traversal import users
from meshdsl.scalar.expressions import compare, constant

Role = TypeVar("Role")


def period_of(permutation: Mapping[Role, Role]) -> int:
    """How often it must be applied until everything is back in its place."""
    period, turned = 1, list(permutation.values())
    while turned != list(permutation):
        period, turned = period + 1, [permutation[each] for each in turned]
    return period


class BufferRotation:
    def __init__(self, reader: MlirReader, loop: ir.Operation, views: Sequence[View]) -> None:
        self.reader, self.loop, self.views = reader, loop, list(views)
        self.aliases = [
            (value, known.buffer) for value, known in reader.lowered.items() if isinstance(known, View)
        ]
        self.turns = reader.declare("turns", (), "index")
        reader.store(self.turns, (), constant(0))

    def rotate(self, yields: Sequence[View]) -> None:
        """At the end of an iteration, which gives these memrefs to the next."""
        moves = {
            old.buffer: new.buffer for old, new in zip(self.views, yields, strict=True) if old is not new
        }
        if not moves:
            return
        if sorted(map(id, self.views)) != sorted(map(id, yields)) or not self._may_move(set(moves)):
            raise Irregular(UNKNOWN_MEMREF)
        reader, roles, sources = self.reader, tuple(moves), tuple(moves.values())
        period = period_of(moves)
        reader.emit(Assign(roles, sources))
        reader.store(self.turns, (), (reader.load(self.turns) + 1) % period)
        with reader.nested() as undoing:
            turns = reader.load(self.turns)
            for turn in range(1, period):
                reader.emit(If(compare("sge", turns, turn), (Assign(sources, roles),), (), reader.location))
        reader.epilogue[:0] = undoing

    def _may_move(self, buffers: set[Buffer]) -> bool:
        """Whether the loop runs once, and from its start on nothing knows the buffers by their old names."""
        views = [view for view in self.views if view.buffer in buffers]
        ops = [user for value, buffer in self.aliases if buffer in buffers for user in users(value)]
        return (
            self.loop.parent == self.reader.module.entry
            and buffers.isdisjoint([*self.reader.read_only, *self.reader.scratch_globals.values()])
            and len(views) == len(buffers)
            and all(view.plain and view.shape == views[0].shape for view in views)
            and all(
                user == self.loop
                or user.name in ("memref.dealloc", "memref.dim")
                or ends_before(user, self.loop)
                for user in ops
            )
        )
