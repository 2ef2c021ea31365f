"""Alias analysis for a loop, which carries by value the arrays that Python's variables refer to.

The nodes are the carried arrays, and the arrays from outside that they may be.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import permutations
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, root_cell
from meshdsl.frontends.numpy.python.loop_state import Carried, Unsteady
from meshdsl.frontends.numpy.python.variables import title_of
from meshdsl.frontends.numpy.storage import AliasCell, may_alias
from meshdsl.tensor.ir import TensorBlock

Node = Carried | AliasCell
Pairs = frozenset[tuple[Node, Node]]


class LoopAliases:
    def __init__(self, carried: Sequence[Carried], outer: Collection[TensorBlock]) -> None:
        """Call it when the body has ended. `outer` has the blocks around the loop."""
        self._arrays = [each for each in carried if each.kind == "array"]
        held = [root_cell(x) for each in self._arrays for x in (each.first, each.final) if x is not None]
        cells = list({x: None for cell in held for x in (cell, *cell.may_be) if x.block in outer})
        nodes: list[Node] = [*self._arrays, *cells]
        firsts = {
            x: x if isinstance(x, AliasCell) else x.first is not None and root_cell(x.first) for x in nodes
        }
        starts = {x: x if isinstance(x, AliasCell) else x.given.storage for x in nodes}
        ends = {x: x if isinstance(x, AliasCell) else root_cell(x.final) for x in nodes}
        self._pairs = [
            x for x in permutations(nodes, 2) if isinstance(x[0], Carried) or isinstance(x[1], Carried)
        ]
        self._at_entry = frozenset((a, b) for a, b in self._pairs if _are_aliased(firsts[a], firsts[b]))
        self._at_each_end = frozenset((a, b) for a, b in self._pairs if may_alias(ends[a], ends[b]))
        self._sources = {
            x: [x] if isinstance(x, AliasCell) else [y for y in nodes if may_alias(ends[x], starts[y])]
            for x in nodes
        }
        self._written = {x for x in self._arrays if x.given.storage.writes or x.given.storage.conflict}
        self._rotating = self._rotation()

    def _after(self, fewest: int) -> Pairs:
        """The nodes that may be one array after at least so many iterations."""
        pairs = self._at_entry
        for _ in range(min(fewest, len(self._arrays))):
            pairs = self._step(pairs)
        while not (more := self._step(pairs)) <= pairs:
            pairs |= more
        return pairs

    def _step(self, pairs: Pairs) -> Pairs:
        return self._at_each_end | {
            (a, b)
            for a, b in self._pairs
            if any((x, y) in pairs for x in self._sources[a] for y in self._sources[b])
        }

    def _rotation(self) -> dict[Carried, list[Carried]]:
        """For variables that only trade arrays: whose first one each holds after 0, 1, … iterations."""
        givers = {
            x: y for x in self._arrays for y in self._arrays if x.final is y.given and y.first is not None
        }
        cycles = {}
        for each in self._arrays:
            cycle = [each]
            while cycle[-1] in givers and givers[cycle[-1]] not in cycle:
                cycle.append(givers[cycle[-1]])
            if givers.get(cycle[-1]) is each:
                cycles[each] = cycle
        return cycles

    def check(self, read: Collection[AliasCell], updated: Collection[AliasCell]) -> None:
        """Raises if the body, which uses these cells from outside, writes an array that has two names."""
        for a, b in self._after(0):
            if not isinstance(a, Carried) or not a.is_input:
                continue
            is_written = a in self._written
            if isinstance(b, Carried):
                is_shared = is_written and b.is_input
            else:
                is_shared = b in updated or bool(b.conflict) or (is_written and b in read)
            if is_shared:
                raise Unsteady(
                    f"{title_of(a.path)} may share an array that is updated in place with another name"
                )
        for each in self._written:
            if each.has_mixed_layouts or any(x is not None and x.read_only for x in (each.first, each.final)):
                raise Unsteady(
                    f"{title_of(each.path)} is updated in place, and holds arrays of several kinds"
                )

    def finish(self, trips: Any, fewest: int, conflict: Callable[[Carried], NoReturn]) -> None:
        """Makes each `last` stand for the array that Python's variable holds after the loop.

        A read of an array whose contents the loop has lost then calls `conflict`.
        """
        lost = {b: a for a, b in self._after(0) if a in self._written and isinstance(b, AliasCell)}
        lasts = {each: each.last for each in self._arrays}
        for each, cycle in self._rotating.items():
            assert each.first is not None
            if not self._written.isdisjoint(cycle):
                lost.pop(root_cell(each.first), None)
                each.first.overwrite(
                    _held(trips, [lasts[cycle[-turn]] for turn in range(len(cycle))]).value()
                )
            if type(trips) is int or len(cycle) == 1:
                each.last = cycle[trips % len(cycle) if len(cycle) > 1 else 0].entering
        for cell, writer in lost.items():
            assert isinstance(writer, Carried)
            cell.invalidate(partial(conflict, writer))
        cells = {each: each.last.storage for each in self._arrays if each.last is lasts[each]}
        for a, b in self._after(fewest):
            if (
                isinstance(a, Carried)
                and a in cells
                and (other := b if isinstance(b, AliasCell) else cells.get(b))
            ):
                cells[a].link(other, partial(conflict, a))


def _are_aliased(a: AliasCell | bool, b: AliasCell | bool) -> bool:
    return isinstance(a, AliasCell) and isinstance(b, AliasCell) and may_alias(a, b)


def _held(trips: Any, holders: Sequence[Traced]) -> Any:
    """The last contents of an array that `holders[n]` has after `n` iterations of a rotation."""
    turn = trips % len(holders)
    if type(turn) is int:
        return holders[turn]
    return (
        np.select([turn == at for at in range(1, len(holders))], holders[1:], holders[0])
        if holders[1:]
        else holders[0]
    )
