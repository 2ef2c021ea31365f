"""Trace both sides of a branch on data into an `IfOp`, and merge the variables that they rebind."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Traced, common_type, lift, root_cell
from meshdsl.frontends.numpy.frames import assigned_variable
from meshdsl.frontends.numpy.layouts import row_major
from meshdsl.frontends.numpy.python.copies import containers_in, forbid_changes, hide_layout
from meshdsl.frontends.numpy.python.numbers import common_kind, either, is_narrow, selected, value_as
from meshdsl.frontends.numpy.python.raising import is_raised_by_user, stop_unless
from meshdsl.frontends.numpy.python.variables import (
    Variables,
    described,
    is_numeric,
    is_same,
    paired_leaves,
    rebind,
    tensor_name,
    title_of,
)
from meshdsl.frontends.numpy.recording import DATA, retrace_with, uncatchable
from meshdsl.frontends.numpy.region_tracer import RegionTracer
from meshdsl.frontends.numpy.sites import arguments_in, sites_in
from meshdsl.frontends.numpy.storage import AliasCell, CapturingBlock, may_alias
from meshdsl.frontends.python_state.places import UNBOUND, Binding
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.builder import generate, results_like
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import read
from meshdsl.tensor.facts import proves
from meshdsl.tensor.ir import EmptyOp, IfOp, Value
from meshdsl.tensor.ops.scalars import literal, negated
from meshdsl.tensor.sizes import is_dynamic
from meshdsl.tensor.speculation import speculated
from meshdsl.tensor.traversal import has_output

Side = Callable[[], Any]
_DEEPEST_RECURSION = 24


@dataclass(eq=False)
class _TracedSide:
    block: CapturingBlock
    returned: Any
    rebound: dict[Binding, Any]
    updates: dict[AliasCell, Value]
    """What it leaves in the arrays from outside that it writes."""


@dataclass(eq=False)
class _Merge:
    """A number or an array that depends on the side."""

    path: str
    leaves: list[Any]
    """UNBOUND where a side leaves it undefined."""
    arrays: list[Traced] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    result: Any = None


class _Choice(NamedTuple):
    """The lists and dictionaries in a variable's two values, and in the merged one."""

    name: str
    originals: list[Any]
    copies: list[Any]


def branch(call: str, test: Traced, sides: Sequence[Side], variables: Callable[[], Variables]) -> Any:
    """Gives what the side that runs returns. `variables` finds those that the sides may rebind."""
    return _BranchTracer(call, test).trace(sides, variables)


class _BranchTracer(RegionTracer):
    def __init__(self, call: str, test: Traced) -> None:
        super().__init__(call, test.origins())
        if not (sites_in(self._origins) or arguments_in(self._origins)):
            retrace_with(self._origins)  # NumPy can evaluate it.
        self._test = read(self._condition(test), ())
        self._merges: list[_Merge] = []

    def trace(self, sides: Sequence[Side], find_variables: Callable[[], Variables]) -> Any:
        conditions = self._test, negated(self._test)
        for condition, side in zip(conditions, sides, strict=True):
            if proves(condition):
                return side()
        variables, name, traced = find_variables(), assigned_variable(), []
        for at, condition in enumerate(conditions):
            outcome = self._side(sides[at], condition, variables)
            if isinstance(outcome, BaseException):
                stop_unless(conditions[1 - at], outcome)
                return sides[1 - at]()
            traced.append(outcome)
        first, second = (variables.first | each.rebound for each in traced)
        merged = {
            each: self._paired(each.name, first[each], second[each], each in variables.own)
            for each in traced[0].rebound | traced[1].rebound
        }
        returned = self._paired(name, traced[0].returned, traced[1].returned, False)
        with self._recording():
            self._build(traced)
        lasts, returned = {each: _results(tree) for each, tree in merged.items()}, _results(returned)
        choices = [
            x for each, last in lasts.items() for x in _choices(each.name, first[each], second[each], last)
        ]
        self._watch([*choices, *_choices(name, traced[0].returned, traced[1].returned, returned)], variables)
        for variable, last in lasts.items():
            rebind(variable, last)
        return returned

    def _watch(self, choices: Sequence[_Choice], variables: Variables) -> None:
        """A copy can stand for a list or a dictionary that has other names only while none changes."""
        uses = Counter(id(x) for each in choices for x in each.originals)
        for name, originals, copies in choices:
            if variables.reaches(originals) or any(uses[id(each)] > 1 for each in originals):
                forbid_changes(title_of(name), originals + copies, self._origins)

    def _refuse(self, message: str) -> NoReturn:
        self._try_without_branch()
        super()._refuse(message)

    def _try_without_branch(self) -> None:
        """A loop around the branch has remedies of its own, and tries those when the error reaches it."""
        if DATA not in self._origins:
            retrace_with(self._origins - self._trace.loop_origins)

    def _side(self, function: Side, condition: Scalar, variables: Variables) -> _TracedSide | BaseException:
        """Gives the exception, if the side raises one of its own accord."""
        blocks = self._trace.blocks
        if sum(getattr(each, "location", None) == self._location for each in blocks) > _DEEPEST_RECURSION:
            self._refuse("the depth of this recursion depends on data. Write it as a loop")
        outcome: Any
        with self._trace.inside(block := self._block(condition)):
            try:
                outcome, error = function(), None
            except (Exception, SystemExit) as raised:
                if not is_raised_by_user(raised):
                    self._try_without_branch()
                    uncatchable(raised)  # A handler would run whichever way the test turns out.
                    raise
                error = raised
        updates, rebound = block.release(blocks[-1]), variables.take_rebound()
        if error and self._trace.handlers:
            self._refuse("this raises for some data, and a program can't catch that. Return a flag instead")
        if changed := variables.other_change():
            self._refuse(
                f'a branch on data changes "{changed}", but both sides are traced, whichever will run. '
                "Store into an array that is made before it, and draw random numbers with md.random"
            )
        if error and any(map(has_output, block.ops)):  # Nothing else of it matters to a run that stops.
            with self._recording():
                IfOp([], condition, [block, self._block(negated(condition))], [[], []])
        return error or _TracedSide(block, outcome, rebound, updates)

    def _paired(self, name: str, a: Any, b: Any, may_be_undefined: bool) -> Any:
        """The tree, with a `_Merge` for each leaf that differs."""
        if _are_like_tuples(a, b):  # An item that both have stays the same object.
            return tuple(self._paired(f"{name}.{at}", x, b[at], False) for at, x in enumerate(a))
        if may_be_undefined and (a is UNBOUND or b is UNBOUND):  # Python would raise an error for reading it.
            tree = b if a is UNBOUND else a
            pairs = [
                (path, a if a is UNBOUND else x, b if b is UNBOUND else x)
                for path, x in trees.leaves(tree, name)
            ]
        elif (found := paired_leaves(name, a, b)) is None or a is UNBOUND or b is UNBOUND:
            self._refuse_difference(name, a, b)
        else:
            tree, pairs = a, found
        return tree if a is b else trees.rebuilt(tree, [self._leaf(*each) for each in pairs])

    def _leaf(self, path: str, a: Any, b: Any) -> Any:
        defined = [each for each in (a, b) if each is not UNBOUND]
        if is_same(defined[0], defined[-1]) and (len(defined) == 2 or self._outlives_branch(defined[0])):
            return defined[0]
        if not all(map(is_numeric, defined)):
            self._refuse_difference(path, a, b)
        self._merges.append(merge := _Merge(path, [a, b]))
        return merge

    def _outlives_branch(self, leaf: Any) -> bool:
        return type(leaf) is not Traced or (not leaf.locate and leaf.storage.block in self._trace.blocks)

    def _refuse_difference(self, path: str, a: Any, b: Any) -> NoReturn:
        if isinstance(a, str) and isinstance(b, str):
            self._refuse(
                f"this branch on data decides which text {title_of(path)} is. "
                "Print on each side of an if statement, or keep the condition instead of the text"
            )
        self._refuse(
            f"{title_of(path)} is {described(a)} on one side of this branch on data, and "
            f"{described(b)} on the other. Make it numbers or arrays of one shape and type on both"
        )

    @contextmanager
    def _resumed(self, side: _TracedSide) -> Iterator[None]:
        """Goes on at the end of a side."""
        with self._trace.inside(side.block):
            for cell, value in side.updates.items():
                cell.get()
                cell.current = value
            yield
        side.block.release(self._trace.blocks[-1])

    def _build(self, sides: Sequence[_TracedSide]) -> None:
        dtypes = list(map(self._common_type, self._merges))
        for at, side in enumerate(sides):
            with self._resumed(side):
                for merge, dtype in zip(self._merges, dtypes, strict=True):
                    merge.values.append(_value(merge.arrays[at], dtype, merge.leaves[at] is UNBOUND))
        starts = {cell: cell.get() for cell in sides[0].updates | sides[1].updates}
        values = {each: value for each in self._merges if (value := self._selected(each, sides))}
        passed = [each for each in self._merges if each not in values]
        yields = [
            [*(x.values[at] for x in passed), *(starts | side.updates).values()]
            for at, side in enumerate(sides)
        ]
        results = IfOp(results_like(yields[0]), self._test, [each.block for each in sides], yields).results
        for cell, result in zip(starts, results[len(passed) :], strict=True):
            self._trace.origins = cell.origins | self._origins
            cell.set(result)
        values.update(zip(passed, results, strict=False))
        for merge, value in values.items():
            self._trace.origins = self._origins.union(*(each.origins() for each in merge.arrays))
            merge.result = either(value, *merge.arrays)
            merge.result.set_name(tensor_name(merge.path))
        self._link([each for each in self._merges if each.result.kind == "array"])

    def _common_type(self, merge: _Merge) -> DType:
        """Numbers are promoted. Arrays must agree."""
        defined = [lift(each) for each in merge.leaves if each is not UNBOUND]
        a, b = merge.arrays = [defined[0], defined[-1]]
        dtype, is_array = common_type(a, b), common_kind(a, b) == "array"
        if a.kind != b.kind and is_narrow(dtype):
            retrace_with(self._origins, f"{title_of(merge.path)} is a {dtype} only in some iterations")
        is_moving = len(defined) == 1 and any(map(is_dynamic, a.shape))
        if (
            a.shape != b.shape
            or is_moving
            or (is_array and any(x.kind != "python" and x.dtype != dtype for x in (a, b)))
        ):
            self._refuse_difference(merge.path, *merge.leaves)
        return dtype

    def _selected(self, merge: _Merge, sides: Sequence[_TracedSide]) -> Value | None:
        """A number needs no branch if both of its values can be computed safely."""
        if common_kind(*merge.arrays) == "array":
            return None
        a, b = (speculated(value, side.block) for value, side in zip(merge.values, sides, strict=True))
        return generate((), merge.values[0].dtype, selected(self._test, a, b)) if a and b else None

    def _link(self, merges: Sequence[_Merge]) -> None:
        """Each result is a copy, where Python would have one of the arrays themselves."""
        sources = {
            x: [None if leaf is UNBOUND else root_cell(a) for leaf, a in zip(x.leaves, x.arrays, strict=True)]
            for x in merges
        }
        links = [
            (merge, other)
            for merge, cells in sources.items()
            for cell in filter(None, cells)
            for other in (cell, *cell.may_be)
        ]
        links += [
            (a, b.result.storage)
            for at, a in enumerate(merges)
            for b in merges[:at]
            if any(x and y and may_alias(x, y) for x, y in zip(sources[a], sources[b], strict=True))
        ]
        for merge, cell in links:
            merge.result.storage.link(cell, partial(self._refuse_alias, merge.path))
        for merge in merges:
            a, b = merge.arrays
            merge.result.element_strides, merge.result.chosen_by = a.element_strides, self._origins
            if a.element_strides != b.element_strides:
                merge.result.element_strides = row_major(a.shape)
                hide_layout(title_of(merge.path), merge.result, self._origins)
            merge.result.read_only = next((x.read_only for x in merge.arrays if x.read_only), "")

    def _refuse_alias(self, path: str) -> NoReturn:
        retrace_with(self._origins)
        super()._refuse(
            f"this branch on data decides which array {title_of(path)} is, and one of those is then updated "
            "in place. Assign to its elements here, as in x[...] = y, or copy it on both sides"
        )


def _value(array: Traced, dtype: DType, is_undefined: bool) -> Value:
    if is_undefined:
        return EmptyOp(array.shape, dtype) if array.shape else generate((), dtype, literal(0, dtype))
    return value_as(array, dtype)


def _are_like_tuples(a: Any, b: Any) -> bool:
    return a is not b and type(a) is type(b) is tuple and len(a) == len(b)


def _choices(name: str, a: Any, b: Any, merged: Any) -> Iterator[_Choice]:
    if _are_like_tuples(a, b):
        for each in zip(a, b, merged, strict=True):
            yield from _choices(name, *each)
    elif a is not b:
        yield _Choice(name, list(containers_in((a, b))), list(containers_in(merged)))


def _results(tree: Any) -> Any:
    if not any(isinstance(leaf, _Merge) for _, leaf in trees.leaves(tree)):
        return tree
    if type(tree) is tuple:
        return tuple(map(_results, tree))
    return trees.mapped_over(lambda leaf: leaf.result if isinstance(leaf, _Merge) else leaf, tree)
