"""A list that a long loop only appends to. Its items are stored in one array, and become the rows of that."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Traced, generated, lift, root_cell, wrap_value
from meshdsl.frontends.numpy.dispatch import record
from meshdsl.frontends.numpy.frames import variable_where
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.python.copies import containers_in, forbid_changes
from meshdsl.frontends.numpy.python.grown_lists import GrownList, LostItems
from meshdsl.frontends.numpy.python.loop_state import Carried, Unsteady
from meshdsl.frontends.numpy.python.variables import Variables, is_numeric
from meshdsl.frontends.numpy.recording import DATA, Origins, current, retrace_with, uncatchable
from meshdsl.frontends.numpy.sites import LONG, arguments_in, sites_in
from meshdsl.frontends.numpy.storage import AliasCell, CapturingBlock, may_alias
from meshdsl.graph.analysis.work import evaluate
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.ir import EmptyOp, IterArg, TensorBlock
from meshdsl.tensor.ops.scalars import from_index, literal
from meshdsl.tensor.sizes import is_dynamic

_MOST_LEAVES = 16
_MOST_ITERATIONS = 10**7
"""The items are counted by evaluating the conditions around the append in every iteration."""
_USUAL_ROOM, _USUAL_BYTES, _LEAST_ROOM = 2**17, 2**24, 2**10
"""For a list whose length no range limits."""


@dataclass
class _Appended:
    """What the one append of a body has done."""

    count: int
    item: Any
    block: TensorBlock
    last: Any = None
    """If data decides how often: the position of the last item. The count is then an upper bound."""
    stacks: list[Traced] = field(default_factory=list)
    """For each number or array in the item."""
    leaves: list[Traced] = field(default_factory=list)
    writes: dict[AliasCell, int] = field(default_factory=dict)
    """How often each array had been written by then."""
    repeated: set[AliasCell] = field(default_factory=set)
    """The stacks of which several rows may be one array."""


class History:
    """It takes the place of the list while the body is traced, so that any other use of the list shows."""

    def __init__(self, path: str, items: list[Any], owner: "Histories") -> None:
        self.path, self.items, self._owner = path, items, owner
        self.appended: _Appended | None = None

    def _refuse(self, *_: Any) -> NoReturn:
        raise uncatchable(Unsteady(f'its body uses the list "{self.path}", which grows'))

    __getattr__ = __len__ = __iter__ = __setitem__ = __contains__ = __eq__ = _refuse
    __add__ = __radd__ = __iadd__ = __mul__ = __repr__ = __format__ = __delitem__ = __reversed__ = _refuse
    __hash__ = object.__hash__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __getitem__(self, key: Any) -> Any:
        """Only the item that this iteration has surely appended."""
        if not (type(key) is int and key == -1 and self.appended and self.appended.block in current().blocks):
            self._refuse()
        return self.appended.item

    def append(self, item: Any) -> None:
        leaves = [leaf for _, leaf in trees.leaves(item)]
        if self.appended or len(leaves) > _MOST_LEAVES or not all(map(is_numeric, leaves)):
            self._refuse()
        record("append", self._store, item, leaves)

    def _store(self, item: Any, leaves: Sequence[Any]) -> None:
        sizes = [each.nbytes for each in map(lift, leaves)]
        if any(map(is_dynamic, sizes)):
            self._refuse()
        trace, (count, position, last) = current(), self._owner.positions(self.path, sum(sizes))
        self.appended = appended = _Appended(count, item, trace.blocks[-1], last)
        if containers := list(containers_in(item)):
            if any(each.variables.reaches(containers) for each in _enclosing()):
                raise uncatchable(Unsteady(f'it appends one list or dictionary to "{self.path}" many times'))
            forbid_changes(f'an item of "{self.path}"', containers, self._owner.origins)
        for leaf in map(lift, leaves):
            trace.origins |= self._owner.origins
            with trace.inside(self._owner.outer):
                # The rows that stay empty are still computed with, as in any selection.
                shape, zero = (count, *leaf.shape), literal(0, leaf.dtype)
                stack = wrap_value(
                    EmptyOp(shape, leaf.dtype) if last is None else generate(shape, leaf.dtype, zero)
                )
            stack.set_name(self.path)
            if count:
                stack[position] = leaf
            appended.stacks.append(stack)
            appended.leaves.append(leaf)
            if leaf.kind == "array":
                cell = root_cell(leaf)
                appended.writes[cell] = cell.writes
                if cell.may_be or isinstance(cell.current, IterArg):
                    appended.repeated.add(stack.storage)


class Histories:
    """Those of one loop."""

    def __init__(self, variables: Variables, origins: Origins) -> None:
        self.variables, self.origins, self.outer = variables, origins, current().blocks[-1]
        self.known: dict[int, History] = {}
        self._replaced: dict[Any, Any] = {}
        self.is_complete = True
        """Whether the last body appended to no list that it could also read."""

    def history_of(self, items: list[Any]) -> History | None:
        """If the list is older than the loop."""
        if (path := self.variables.path_of(items)) is None:
            return None
        self.is_complete &= id(items) in self.known
        return self.known.setdefault(id(items), History(path, items, self))

    def enter(self) -> None:
        self.is_complete, self._replaced = True, {}
        for history in self.known.values():
            history.appended = None
            for variable, held in self.variables.first.items():
                if held is history.items:
                    variable.set(history)
                    self._replaced[variable] = history
                    if variable.get() is not history:
                        raise Unsteady(f'its body reaches the list "{history.path}", which grows, in a tuple')

    def leave_body(self) -> None:
        if changed := [history.path for each, history in self._replaced.items() if each.get() is not history]:
            raise Unsteady(f'its body both changes and rebinds "{changed[0]}"')
        for variable, history in self._replaced.items():
            variable.set(history.items)

    def positions(self, path: str, item_bytes: int) -> tuple[int, Any, Any]:
        """How often control gets here in all, and a traced count of the times before this one.

        If data decides how often, the first is an upper bound, and the third is the counter itself.
        """
        trace = current()
        blocks = [
            x for x in trace.blocks[trace.blocks.index(self.outer) + 1 :] if isinstance(x, CapturingBlock)
        ]
        if (count := _visits(blocks)) is None:
            origins = trace.origins.union(*(each.origins for each in blocks))
            if any(each.ends_on_data or DATA in each.origins for each in blocks):
                return self._counted_by_data(path, item_bytes, blocks, origins)
            retrace_with(arguments_in(origins))
            raise uncatchable(Unsteady(f'its body appends to "{path}", and only a run tells how often'))
        is_short = math.prod(len(x.index.values or ()) for x in blocks if x.index) < LONG
        if is_short and sites_in(self.origins, LONG - 1):
            retrace_with(self.origins)
        if len(blocks) == 1 and (index := blocks[0].index) and index.values:
            return count, wrap_value(generate((), INT, from_index(index - index.values.start))), None
        return count, self._counter()[()], None

    def _counted_by_data(
        self, path: str, item_bytes: int, blocks: Sequence[CapturingBlock], origins: Origins
    ) -> tuple[int, Any, Any]:
        loops = [each for each in blocks if each.is_loop]
        room = math.prod(each.most_trips or 0 for each in loops)
        counter = self._counter()
        if not 0 < room <= _MOST_ITERATIONS:
            retrace_with(origins & current().free_integers)
            room = min(_USUAL_ROOM, _USUAL_BYTES // max(item_bytes, 1))
            advice = "Write the loop as `for step in range(most)` with a break"
            if room < _LEAST_ROOM:
                raise uncatchable(Unsteady(f'it appends large arrays to "{path}" without a limit. {advice}'))
            require(counter < room, f'"{path}" has room for {room:,} items. {advice}')
        return room, counter[()], counter

    def _counter(self) -> Any:
        with current().inside(self.outer):
            counter: Any = wrap_value(generate((), INT, literal(-1, INT)), "array")
        counter += 1
        return counter

    def cells(self) -> set[AliasCell]:
        """Those that hold appended numbers, which Python could hold as well."""
        appended = filter(None, (each.appended for each in self.known.values()))
        return {stack.storage for each in appended for stack in each.stacks if stack.ndim == 1}

    def items(self) -> list[Any]:
        """What the last body has appended."""
        return [each.appended.item for each in self.known.values() if each.appended]

    def check(self, state: Sequence[Carried], updated: Collection[AliasCell]) -> None:
        """A list holds an array itself, and not its contents. So none may be written once it is in there."""
        written = [each for each in state if each.given.storage.writes]
        later = [*updated, *(x.given.storage for x in written), *(root_cell(x.final) for x in written)]
        for history in self.known.values():
            for cell, writes in history.appended.writes.items() if history.appended else ():
                if cell.conflict or cell.writes > writes or any(may_alias(cell, each) for each in later):
                    raise Unsteady(f'an array that it appends to "{history.path}" is updated in place')

    def finish(self, state: Sequence[Carried], conflict: Callable[[str], NoReturn]) -> None:
        stacks: dict[AliasCell, AliasCell] = {}
        for history in self.known.values():
            if not (appended := history.appended):
                continue
            reason = partial(conflict, f'an array that it appends to "{history.path}" is updated in place')
            for stack, leaf in zip(appended.stacks, appended.leaves, strict=True):
                if leaf.kind == "array":
                    twins = [other for other, cell in stacks.items() if may_alias(cell, root_cell(leaf))]
                    for cell in (*_survivors(leaf, state), *twins, *appended.repeated & {stack.storage}):
                        stack.storage.link(cell, reason)
                    stacks[stack.storage] = root_cell(leaf)
            if appended.last is not None:
                self._replace(history, appended)
                continue
            columns = [
                _rows(*pair, self.origins) for pair in zip(appended.stacks, appended.leaves, strict=True)
            ]
            history.items += (
                trees.rebuilt(appended.item, [x[at] for x in columns]) for at in range(appended.count)
            )

    def _replace(self, history: History, appended: _Appended) -> None:
        """Python's own list can't have a length that is data, so its variables get another object."""
        mask = generated((appended.count,), INT, lambda at: from_index(*at)) <= appended.last
        mask.storage.origins |= {DATA}
        grown = GrownList(history.path, history.items, appended.item, appended.stacks, mask)
        for variable in (each for each, held in self.variables.first.items() if held is history.items):
            variable.set(grown)
        history.items.append(lost := LostItems(history.path))
        if variable_where(lambda held: held is history.items):
            lost.as_array()


def _survivors(array: Traced, state: Sequence[Carried]) -> list[AliasCell]:
    """The cells after the loop that an appended array may be."""
    cell, arrays = root_cell(array), [each for each in state if each.kind == "array"]
    is_carried = any(
        may_alias(cell, x) for each in arrays for x in (each.given.storage, root_cell(each.final))
    )
    held = [x for each in arrays for x in (each.first, each.last) if is_carried and type(x) is Traced]
    return [
        x
        for each in (cell, *map(root_cell, held))
        for x in (each, *each.may_be)
        if x.block in current().blocks
    ]


def _rows(stack: Traced, like: Traced, origins: Origins) -> list[Traced]:
    rows = [stack.row(at, like.kind) for at in range(stack.shape[0])]
    for each in rows:
        each.value_range, each.element_strides = like.value_range, like.element_strides
        each.chosen_by = origins if like.kind == "array" else frozenset()
    return rows


def _visits(blocks: Sequence[CapturingBlock]) -> int | None:
    """How often the innermost block runs, if that follows from the indices of the loops."""
    indices = [each.index for each in blocks if each.loop_origins]
    spans = [each.values for each in indices if each and each.values]
    if len(spans) < len(indices) or math.prod(map(len, spans)) > _MOST_ITERATIONS:
        return None
    grid = np.ix_(*(np.arange(each.start, each.stop) for each in spans))
    values: dict[Scalar, Any] = {index: each for index, each in zip(indices, grid, strict=True) if index}
    runs = np.ones(list(map(len, spans)), bool)
    for condition in (condition for each in blocks for condition in each.conditions):
        if not condition.leaves <= values.keys() or (holds := evaluate(condition, values)) is None:
            return None
        runs &= holds != 0
    return int(runs.sum())


def _enclosing() -> list[Histories]:
    """From the outermost loop inwards."""
    return [x.histories for x in current().blocks if isinstance(x, CapturingBlock) and x.histories]


def last_item(items: list[Any]) -> Any:
    """`items[-1]`. The first time that a body is traced, it has the list itself, which lacks what it adds."""
    histories = (each.known.get(id(items)) for each in _enclosing())
    return next((each for each in histories if each is not None and each.appended), items)[-1]


def appending(items: list[Any]) -> Callable[[Any], None]:
    """The list's `append`, or that of its history in the outermost loop that it is older than."""
    found = (each.history_of(items) for each in _enclosing())
    history = next((each for each in found if each is not None), None)
    return items.append if history is None else history.append
