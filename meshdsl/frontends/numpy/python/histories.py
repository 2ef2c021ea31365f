"""A list that a long loop only appends to. Its items are stored in one array, and become the rows of that."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Traced, lift, root_cell, wrap_value
from meshdsl.frontends.numpy.dispatch import record
from meshdsl.frontends.numpy.python.copies import containers_in, forbid_changes
from meshdsl.frontends.numpy.python.loop_state import Carried, Unsteady
from meshdsl.frontends.numpy.python.variables import Variables, is_numeric
from meshdsl.frontends.numpy.recording import Origins, current, retrace_with, uncatchable
from meshdsl.frontends.numpy.sites import LONG, arguments_in, sites_in
from meshdsl.frontends.numpy.storage import AliasCell, CapturingBlock, may_alias
from meshdsl.graph.analysis.work import evaluate
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.ir import EmptyOp, IterArg
from meshdsl.tensor.ops.scalars import from_index, literal
from meshdsl.tensor.sizes import is_dynamic

_MOST_LEAVES = 16
_MOST_ITERATIONS = 10**7
"""The items are counted by evaluating the conditions around the append in every iteration."""


@dataclass
class _Appended:
    """What the one append of a body has done."""

    count: int
    item: Any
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

    __getattr__ = __len__ = __iter__ = __getitem__ = __setitem__ = __contains__ = __eq__ = _refuse
    __add__ = __radd__ = __iadd__ = __mul__ = __repr__ = __format__ = __delitem__ = __reversed__ = _refuse
    __hash__ = object.__hash__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def append(self, item: Any) -> None:
        leaves = [leaf for _, leaf in trees.leaves(item)]
        if self.appended or len(leaves) > _MOST_LEAVES or not all(map(is_numeric, leaves)):
            self._refuse()
        record("append", self._store, item, leaves)

    def _store(self, item: Any, leaves: Sequence[Any]) -> None:
        trace, (count, position) = current(), self._owner.positions(self.path)
        self.appended = appended = _Appended(count, item)
        if containers := list(containers_in(item)):
            if any(each.variables.reaches(containers) for each in _enclosing()):
                raise uncatchable(Unsteady(f'it appends one list or dictionary to "{self.path}" many times'))
            forbid_changes(f'an item of "{self.path}"', containers, self._owner.origins)
        for leaf in map(lift, leaves):
            if any(map(is_dynamic, leaf.shape)):
                self._refuse()
            trace.origins |= self._owner.origins
            with trace.inside(self._owner.outer):
                stack = wrap_value(EmptyOp((count, *leaf.shape), leaf.dtype))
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
        self._known: dict[int, History] = {}
        self._replaced: dict[Any, Any] = {}
        self.is_complete = True
        """Whether the last body appended to no list that it could also read."""

    def history_of(self, items: list[Any]) -> History | None:
        """If the list is older than the loop."""
        if (path := self.variables.path_of(items)) is None:
            return None
        self.is_complete &= id(items) in self._known
        return self._known.setdefault(id(items), History(path, items, self))

    def enter(self) -> None:
        self.is_complete, self._replaced = True, {}
        for history in self._known.values():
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

    def positions(self, path: str) -> tuple[int, Any]:
        """How often control gets here in all, and a traced count of the times before this one."""
        trace = current()
        blocks = [
            x for x in trace.blocks[trace.blocks.index(self.outer) + 1 :] if isinstance(x, CapturingBlock)
        ]
        if (count := _visits(blocks)) is None:
            retrace_with(arguments_in(trace.origins.union(*(each.origins for each in blocks))))
            raise uncatchable(Unsteady(f'its body appends to "{path}", and data may decide how often'))
        is_short = math.prod(len(x.index.values or ()) for x in blocks if x.index) < LONG
        if is_short and sites_in(self.origins, LONG - 1):
            retrace_with(self.origins)
        if len(blocks) == 1 and (index := blocks[0].index) and index.values:
            return count, wrap_value(generate((), INT, from_index(index - index.values.start)))
        with trace.inside(self.outer):
            counter: Any = wrap_value(generate((), INT, literal(-1, INT)), "array")
        counter += 1
        return count, counter[()]

    def cells(self) -> set[AliasCell]:
        """Those that hold appended numbers, which Python could hold as well."""
        appended = filter(None, (each.appended for each in self._known.values()))
        return {stack.storage for each in appended for stack in each.stacks if stack.ndim == 1}

    def items(self) -> list[Any]:
        """What the last body has appended."""
        return [each.appended.item for each in self._known.values() if each.appended]

    def check(self, state: Sequence[Carried], updated: Collection[AliasCell]) -> None:
        """A list holds an array itself, and not its contents. So none may be written once it is in there."""
        written = [each for each in state if each.given.storage.writes]
        later = [*updated, *(x.given.storage for x in written), *(root_cell(x.final) for x in written)]
        for history in self._known.values():
            for cell, writes in history.appended.writes.items() if history.appended else ():
                if cell.conflict or cell.writes > writes or any(may_alias(cell, each) for each in later):
                    raise Unsteady(f'an array that it appends to "{history.path}" is updated in place')

    def finish(self, state: Sequence[Carried], conflict: Callable[[str], NoReturn]) -> None:
        stacks: dict[AliasCell, AliasCell] = {}
        for history in self._known.values():
            if not (appended := history.appended):
                continue
            reason = partial(conflict, f'an array that it appends to "{history.path}" is updated in place')
            for stack, leaf in zip(appended.stacks, appended.leaves, strict=True):
                if leaf.kind == "array":
                    twins = [other for other, cell in stacks.items() if may_alias(cell, root_cell(leaf))]
                    for cell in (*_survivors(leaf, state), *twins, *appended.repeated & {stack.storage}):
                        stack.storage.link(cell, reason)
                    stacks[stack.storage] = root_cell(leaf)
            columns = [
                _rows(*pair, self.origins) for pair in zip(appended.stacks, appended.leaves, strict=True)
            ]
            history.items += (
                trees.rebuilt(appended.item, [x[at] for x in columns]) for at in range(appended.count)
            )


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


def appending(items: list[Any]) -> Callable[[Any], None]:
    """The list's `append`, or that of its history in the outermost loop that it is older than."""
    found = (each.history_of(items) for each in _enclosing())
    history = next((each for each in found if each is not None), None)
    return items.append if history is None else history.append
