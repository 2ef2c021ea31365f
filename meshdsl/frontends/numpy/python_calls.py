"""`md.jit`'s calling convention: a call takes any objects, and leaves them as the function would."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Lens, Traced
from meshdsl.frontends.numpy.conventions import Passed
from meshdsl.frontends.numpy.dispatch import TracedBase
from meshdsl.frontends.numpy.python.grown_lists import GrownList
from meshdsl.frontends.numpy.recording import Origins, current, retrace_with
from meshdsl.frontends.numpy.state.side_effects import changes_value
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.frontends.python_state.object_graphs import (
    Branch,
    Flattened,
    Static,
    Token,
    assembled,
    refill,
    taken_apart,
)
from meshdsl.frontends.python_state.snapshot import Change
from meshdsl.graph.signature import Spec

NUMBERS = (int, float, np.integer, np.floating)
_MERGED: Origins = frozenset(["merged"])
"""Among a trace's decisions, it says that an array which is passed twice is one argument of the program."""
_WITHOUT_IDENTITY = (int, float, complex, np.generic, Spec)
_FROM_RESULT: dict[str, Callable[[Any], Any]] = {
    "array": lambda result: result,
    "scalar": lambda result: result[()],
    "python": lambda result: result.item(),
}


class _Source(NamedTuple):
    position: int
    kind: str | None = None
    """What a result of the program stands for. An argument's leaf has none."""
    row: int | None = None
    """Set for an item of a list that a loop has filled, which is one row of the result."""

    @property
    def stacks(self) -> Sequence[int]:
        """The results of which it takes rows."""
        return () if self.row is None else (self.position,)

    def pick(self, arguments: Flattened, results: Sequence[Any]) -> Any:
        if not self.kind:
            return arguments.leaves[self.position]
        result = results[self.position]
        return _FROM_RESULT[self.kind](result if self.row is None else result[self.row, ...])


@dataclass(frozen=True, eq=False)
class _ListSource:
    """A list whose length is data. Each leaf of an item is a row of one result."""

    stacks: range
    template: Any
    kinds: Sequence[str]

    def pick(self, arguments: Flattened, results: Sequence[Any]) -> Any:
        pairs = list(zip(self.stacks, self.kinds, strict=True))
        rows = range(len(results[self.stacks[0]]))
        items = ([_FROM_RESULT[kind](results[at][row, ...]) for at, kind in pairs] for row in rows)
        return [trees.rebuilt(self.template, leaves) for leaves in items]


@dataclass
class OutcomeTemplate:
    """How to build the returned value, and the new contents of the arguments' containers, after a run."""

    structure: list[Token]
    sources: list[_Source | _ListSource]
    """For each leaf."""
    changed: dict[int, Branch]
    """By the container's number."""
    fresh: frozenset[int] = frozenset()
    """The positions in the structure of the constants that each call makes anew."""

    def apply(self, arguments: Flattened, results: Sequence[Any]) -> Any:
        stacks = {at for each in self.sources for at in each.stacks}
        results = [
            each.gather() if at in stacks and not isinstance(each, np.ndarray) else each
            for at, each in enumerate(results)
        ]
        values = {each: each.pick(arguments, results) for each in self.sources}
        structure = [
            Static(copy.deepcopy(each.value)) if at in self.fresh and isinstance(each, Static) else each
            for at, each in enumerate(self.structure)
        ]
        returned, *contents = assembled(structure, map(values.get, self.sources), arguments.containers)
        for (number, branch), children in zip(self.changed.items(), contents, strict=True):
            refill(arguments.containers[number], branch, children)
        return returned


class PythonObjects:
    """During a trace the caller's own containers hold the traced arrays, so they keep their identity."""

    frees_integers = True

    def __init__(
        self, arguments: Flattened, examples: Sequence[Any], keywords: Sequence[str], package: str
    ) -> None:
        self._arguments, self._examples, self._keywords, self._package = (
            arguments,
            examples,
            keywords,
            package,
        )
        self.statics = arguments.statics
        self._firsts = first_occurrences(arguments.leaves)
        self.positions: list[int] = []
        """Of the leaves that are the program's arguments."""
        self.outcome: OutcomeTemplate

    def origins(self, *kinds: type) -> Origins:
        """Of the numbers of these types. As decisions, they fix those numbers."""
        pairs = zip(self._arguments.paths, self._examples, strict=True)
        return frozenset(("argument", path) for path, each in pairs if isinstance(each, kinds))

    def leaves(self, reach: Reach) -> list[tuple[str, Any]]:
        """Directives can name each use of an array that is passed twice, unless that changes the result."""
        if reach.asks_types:  # A traced number can't pass for a plain one there.
            retrace_with(self.origins(*NUMBERS))
        is_merged = reach.compares_identity or reach.mentions(["id"]) or current().decisions >= _MERGED
        self.positions = [at for at, first in enumerate(self._firsts) if at == first or not is_merged]
        return [(self._arguments.paths[at], self._examples[at]) for at in self.positions]

    @contextmanager
    def passing(self, given: Sequence[Any]) -> Iterator[Passed]:
        arguments, by_position = self._arguments, dict(zip(self.positions, given, strict=True))
        self._given = [by_position.get(at, by_position[first]) for at, first in enumerate(self._firsts)]
        originals = list(map(taken_apart, arguments.containers))
        try:
            roots = assembled(arguments.structure, self._given, reused=arguments.containers)
            self._before = list(map(taken_apart, arguments.containers))
            count = len(roots) - len(self._keywords)
            yield roots[:count], dict(zip(self._keywords, roots[count:], strict=True))
        finally:
            for container, original in zip(arguments.containers, originals, strict=True):
                refill(container, *original)

    def results(self, returned: Any, where: Location) -> list[Any]:
        for ours, first in zip(self._given, map(self._given.__getitem__, self._firsts), strict=True):
            if ours is not first and (ours.storage.writes or first.storage.writes):
                retrace_with(_MERGED)
        changed = {
            number: (branch, children)
            for number, (branch, children) in enumerate(map(taken_apart, self._arguments.containers))
            if branch != self._before[number][0] or not all(map(is_, children, self._before[number][1]))
        }
        roots = [("result", returned), *(("kept", children) for _, children in changed.values())]
        tree = Flattened(roots, _is_array, self._package, self._arguments.containers)
        sources: dict[object, Any] = {
            _identity(x): _Source(at) for at, x in enumerate(self._given) if isinstance(x, TracedBase)
        }
        outputs: list[Any] = []
        for leaf in tree.leaves:
            if isinstance(leaf, Traced) and leaf.row_of:
                stack, row = leaf.row_of
                if _identity(stack) not in sources:
                    sources[_identity(stack)] = _Source(len(outputs), "array")
                    outputs.append(stack)
                sources[_identity(leaf)] = _Source(sources[_identity(stack)].position, leaf.kind, row)
            elif type(leaf) is GrownList and id(leaf) not in sources:
                stacks = range(len(outputs), len(outputs) + len(leaf.kinds))
                sources[id(leaf)] = _ListSource(stacks, leaf.template, leaf.kinds)
                outputs += leaf.parts()
            elif _identity(leaf) not in sources:
                sources[_identity(leaf)] = _Source(
                    len(outputs), leaf.kind if isinstance(leaf, Traced) else "array"
                )
                outputs.append(leaf)
        self._check_views(tree, outputs, where)
        branches = {number: branch for number, (branch, _) in changed.items()}
        outcome = OutcomeTemplate(tree.structure, [sources[_identity(x)] for x in tree.leaves], branches)
        if current().is_repeating:
            self.outcome.fresh = _fresh_constants(self.outcome, outcome, where)
        else:
            self.outcome = outcome
        return outputs

    def _check_views(self, tree: Flattened, outputs: Sequence[Any], where: Location) -> None:
        """Results are copies. An object that kept one for a view would go on to miss updates."""
        kept = {
            id(leaf) for path, leaf in zip(tree.paths, tree.leaves, strict=True) if path.startswith("kept")
        }
        owners = {id(each.storage) for each in self._given if isinstance(each, Traced)}
        for each in outputs:
            if id(each) in kept and isinstance(each, Traced) and each.kind == "array":
                while isinstance(each.storage, Lens):
                    each = each.storage.parent
                if id(each.storage) in owners:
                    raise Error(
                        "this function stores a view of another array in an argument, but a program's "
                        "results share no memory. Store a .copy(), or take the view where it is used.",
                        where,
                    )
                owners.add(id(each.storage))


def first_occurrences(leaves: Sequence[Any]) -> list[int]:
    """For each leaf, the first position of the same array."""
    firsts: dict[int, int] = {}
    return [
        at if isinstance(each, _WITHOUT_IDENTITY) else firsts.setdefault(id(each), at)
        for at, each in enumerate(leaves)
    ]


def _is_array(thing: Any) -> bool:
    return isinstance(thing, TracedBase) or (isinstance(thing, np.ndarray) and thing.dtype.kind in "biufc")


def _identity(leaf: Any) -> object:
    """All views of the whole of an array count as that array."""
    return (id(leaf.storage), leaf.kind) if isinstance(leaf, Traced) and not leaf.locate else id(leaf)


def _fresh_constants(first: OutcomeTemplate, second: OutcomeTemplate, where: Location) -> frozenset[int]:
    """Two calls must give the same. What is equal but not identical is copied for each call."""
    fresh = set()
    for at, (a, b) in enumerate(zip(first.structure, second.structure, strict=False)):
        if a == b:
            continue
        if not (isinstance(a, Static) and isinstance(b, Static)) or changes_value(
            Change("", a.value, b.value)
        ):
            what = f"a new {type(a.value).__name__}" if isinstance(a, Static) else "another structure"
            raise Error(
                f"this function returns {what} in each call, which a program can't. Return arrays, "
                "numbers and constants, in tuples, lists, dictionaries or objects of your own classes.",
                where,
            )
        fresh.add(at)
    return frozenset(fresh)
