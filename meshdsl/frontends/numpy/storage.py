"""Mutation in SSA form: aliasing arrays share a cell, whose value is replaced at each update."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from meshdsl.errors import Location
from meshdsl.frontends.numpy.dispatch import TracedBase
from meshdsl.frontends.numpy.frames import variable_where
from meshdsl.frontends.numpy.recording import Origins, current, refuse
from meshdsl.frontends.numpy.sites import sites_in
from meshdsl.scalar.expressions import Scalar, Symbol
from meshdsl.tensor.ir import IterArg, TensorBlock, Value

Conflict = Callable[[], NoReturn]
"""Starts the trace over in another way, or refuses the function."""


class Capture(NamedTuple):
    """A region's use of a cell from outside."""

    cell: "AliasCell"
    argument: IterArg
    """What the region sees of the cell's value."""
    writes: int
    """How often the cell had been written before the region."""


@dataclass(eq=False)
class CapturingBlock(TensorBlock):
    """A loop's body or a branch, while it is being traced."""

    captures: list[Capture] = field(default_factory=list)
    location: Location | None = None
    origins: Origins = frozenset()
    """Of what decides whether, or how often, it runs."""
    is_loop: bool = False
    index: Symbol | None = None
    conditions: tuple[Scalar, ...] = ()
    """The test of a branch, or the bounds of an index."""
    most_trips: int | None = None
    """Of a loop, if that is known."""
    ends_on_data: bool = False
    histories: Any = None
    """The lists that a Python loop appends to."""
    invalidated: dict["AliasCell", Conflict | None] = field(default_factory=dict)
    """The cells that have become invalid in a loop, with the conflicts that they had before."""

    @property
    def loop_origins(self) -> Origins:
        return self.origins if self.is_loop else frozenset()

    def release(self, outer: TensorBlock) -> dict["AliasCell", Value]:
        """Resets the captured cells to their state before the block, and gives what it wrote to them."""
        updates = {cell: cell.current for cell, _, writes in self.captures if cell.writes > writes}
        for cell, argument, writes in self.captures:
            cell.current, cell.block, cell.writes = argument.source, outer, writes
        self.captures = []
        return updates


class AliasCell:
    """Holds the current SSA value of an array and of all its views."""

    def __init__(self, value: Value, is_constant: bool = False) -> None:
        trace = current()
        self.current, self.block, self.is_constant = value, trace.blocks[-1], is_constant
        self.dtype = value.dtype
        self.origins: Origins = trace.origins
        self.name = ""
        self.writes = 0
        self.may_be: dict[AliasCell, Conflict] = {}
        """The cells that are, for some data, the same array as this one, and that a write can't reach."""
        self.conflict: Conflict | None = None
        """Set once it may have missed a write."""

    def link(self, other: "AliasCell", conflict: Conflict) -> None:
        self.may_be[other] = other.may_be[self] = conflict

    def invalidate(self, conflict: Conflict) -> None:
        """From now on a read calls `conflict`. A loop that has read it will do so again."""
        for block in (x for x in current().blocks if isinstance(x, CapturingBlock) and x.is_loop):
            block.invalidated.setdefault(self, self.conflict)
            if not block.histories and any(each.cell is self for each in block.captures):
                conflict()  # A Python loop does that once its state is settled.
        self.conflict = conflict

    def get(self) -> Value:
        trace = current()
        trace.origins |= self.origins
        if self.conflict:
            self.conflict()
        if self.block not in trace.blocks:
            refuse(
                "this array was made in a loop's body or a branch that has ended, or in another trace. "
                "Pass it on in the loop's state, or return it from the branch.",
                sites_in(getattr(self.block, "loop_origins", frozenset())),
            )
        # Whether the body will update it is not known yet.
        for block in () if self.is_constant else trace.blocks[trace.blocks.index(self.block) + 1 :]:
            self.current = carried = IterArg(self.current.shape, self.dtype, self.current)
            self.block = carried.block = block
            assert isinstance(block, CapturingBlock)
            block.captures.append(Capture(self, carried, self.writes))
        return self.current

    def set(self, value: Value) -> None:
        self.get()
        self.current, self.origins = value, current().origins
        self.writes += 1
        for other, conflict in self.may_be.items():
            other.invalidate(conflict)
        self.name = self.name or variable_where(self._is_whole_view)
        if self.name and not value.name:
            value.name, value.is_update = self.name, True

    def _is_whole_view(self, thing: Any) -> bool:
        parts = vars(thing) if isinstance(thing, TracedBase) else {}
        return parts.get("storage") is self and not parts["locate"]


def may_alias(a: AliasCell, b: AliasCell) -> bool:
    return a is b or b in a.may_be
