"""Find the arguments whose layout in memory decides what a function computes.

A reshape gives a view or a copy, as the layout allows. That shows only if one of the two arrays is written,
and the other is read afterwards.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from meshdsl.frontends.numpy.recording import current
from meshdsl.tensor.ir import TensorBlock


@dataclass(eq=False)
class _MayAlias:
    """Alias sets that share memory under some layouts of these arguments."""

    arguments: frozenset[str] = frozenset()
    writes: int = 0
    readers: dict[TensorBlock, set["AliasSet"]] = field(default_factory=lambda: defaultdict(set))
    """Those from outside each loop that its body has read."""


class AliasSet:
    """Arrays that share memory under any layout."""

    def __init__(self, laid_out_by: frozenset[str] = frozenset()) -> None:
        self.laid_out_by = laid_out_by
        """The arguments whose layouts theirs may follow."""
        self._group, self._depth = _MayAlias(), len(current().blocks)
        self._writes_seen, self._may_be_copied = 0, False

    def view_or_copy(self) -> "AliasSet":
        """For the result of a call that gives either."""
        other = AliasSet(self.laid_out_by)
        other._group, other._writes_seen = self._group, self._group.writes
        self._group.arguments |= self.laid_out_by
        return other

    def itself_or_copy(self) -> None:
        """A call gave one of them back, where it might have copied it."""
        self._may_be_copied = True
        self._group.arguments |= self.laid_out_by

    def read(self) -> None:
        trace, group = current(), self._group
        trace.laid_out_by |= self.laid_out_by
        if self._writes_seen < group.writes:
            trace.fixed_layouts |= group.arguments
        for block in trace.blocks[self._depth :]:
            group.readers[block].add(self)

    def write(self) -> None:
        trace, group = current(), self._group
        self._writes_seen, group.writes = self._writes_seen + 1, group.writes + 1
        # A loop's next iteration reads again.
        if self._may_be_copied or any(group.readers[block] - {self} for block in trace.blocks):
            trace.fixed_layouts |= group.arguments
