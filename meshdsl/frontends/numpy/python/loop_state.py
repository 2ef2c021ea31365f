"""The state of a Python loop: the numbers and arrays in the variables that its body rebinds."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from meshdsl.frontends.numpy import integers, trees
from meshdsl.frontends.numpy.aliasing import AliasSet
from meshdsl.frontends.numpy.arrays import PYTHON_NUMBERS, Kind, Traced, common_type, lift, wrap_value
from meshdsl.frontends.numpy.frames import variable_where
from meshdsl.frontends.numpy.layouts import row_major
from meshdsl.frontends.numpy.python.copies import containers_in, forbid_changes, hide_layout
from meshdsl.frontends.numpy.python.numbers import common_kind, is_narrow, value_as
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
from meshdsl.frontends.numpy.recording import Origins, current
from meshdsl.frontends.python_state.places import UNBOUND, Binding
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import INT, DType
from meshdsl.tensor.ir import EmptyOp, IterArg, Shape, Value
from meshdsl.tensor.ops.scalars import literal
from meshdsl.tensor.sizes import is_dynamic


class Unsteady(Exception):
    """The iterations of a loop differ in more than numbers. The message says how."""


@dataclass(eq=False)
class Carried:
    """One number or array of the state."""

    path: str
    entering: Any
    """What the variable holds before the loop. UNBOUND if no iteration can see that."""
    is_input: bool
    """Whether an iteration may read what the last one has left."""
    shape: Shape
    dtype: DType
    kind: Kind
    strides: Shape
    values: range = integers.ANY
    has_mixed_layouts: bool = False

    # These are of the body that was traced last.
    first: Traced | None = field(default=None, init=False)
    argument: IterArg = field(init=False)
    given: Traced = field(init=False)
    final: Traced = field(init=False)
    last: Any = field(init=False)
    """What the variable holds after the loop."""

    @classmethod
    def like(cls, path: str, entering: Any, is_input: bool, model: Traced) -> "Carried":
        values = integers.counter_range(integers.range_of(model))
        return cls(
            path, entering, is_input, model.shape, model.dtype, model.kind, model.element_strides, values
        )

    def start(self) -> Value:
        if self.entering is UNBOUND:
            shape, dtype = self.shape, self.dtype
            return EmptyOp(shape, dtype) if shape else generate((), dtype, literal(0, dtype))
        self.first = first = lift(self.entering)
        return value_as(first, self.dtype)

    def holding(self, value: Value, origins: Origins, contents: Origins = frozenset()) -> Traced:
        """The `origins` are the loop's own."""
        current().origins = (
            origins | contents | (self.first.origins() if self.first is not None else frozenset())
        )
        array = wrap_value(value, self.kind, self.strides)
        array.aliases = AliasSet(self.first.aliases.laid_out_by if self.first is not None else frozenset())
        if self.kind == "array":
            array.chosen_by = origins
            if self.has_mixed_layouts:
                hide_layout(title_of(self.path), array, origins)
        if self.dtype == INT:
            array.value_range = self.values
        return array

    def enter(self, start: Value, origins: Origins) -> None:
        self.argument = IterArg(self.shape, self.dtype, start)
        self.given = self.holding(self.argument, origins)
        self.given.storage.name = tensor_name(self.path)

    def admit(self, final: Traced, sample: Traced) -> bool:
        """Widens its type to hold what an iteration leaves too. Gives whether it was wide enough."""
        before = self._type
        is_array = "array" in (self.kind, final.kind)
        if final.shape != self.shape or (is_array and (final.kind, final.dtype) != (self.kind, self.dtype)):
            raise _difference(self.path, sample, final)
        self.final, self.dtype, self.kind = final, common_type(sample, final), common_kind(sample, final)
        if (
            final.element_strides != self.strides
        ):  # So that a reshape counts as a view, and a write to it shows.
            self.strides, self.has_mixed_layouts = row_major(self.shape), True
        if (self.kind, self.dtype) == ("python", INT):
            self.values = integers.widened_range(self.values, integers.range_of(final))
        return before == self._type

    @property
    def _type(self) -> tuple[object, ...]:
        return self.dtype, self.kind, self.strides, self.values, self.has_mixed_layouts

    @property
    def converts(self) -> bool:
        """Whether the one type of the state changes the first value or the later ones."""
        if self.kind == "array" or self.entering is UNBOUND:
            return False
        if self.final.dtype != self.dtype and self.final.kind != "python":
            return True
        if type(self.entering) not in PYTHON_NUMBERS:
            return bool(self.entering.dtype != self.dtype)
        if is_narrow(self.dtype):
            return True
        with np.errstate(all="ignore"):
            return bool(self.entering == self.entering != np.array(self.entering).astype(self.dtype).item())


class TypeChange(Unsteady):
    """A variable changes its kind, its shape or its type. That may end after some iterations."""


def _difference(path: str, old: Any, new: Any) -> Unsteady:
    if described(old) == described(new):
        return Unsteady(f"{title_of(path)} is another object in each iteration")
    return TypeChange(f"{title_of(path)} changes from {described(old)} to {described(new)}")


class LoopState:
    """It is found by tracing the body until no more variables and no wider types turn up."""

    def __init__(self, variables: Variables, outputs: Collection[str], runs_once: bool) -> None:
        """No iteration reads the `outputs` before it assigns them."""
        self._variables, self._runs_once = variables, runs_once
        self._outputs = {each for each in variables.own if each.name in outputs}
        self._trees: dict[Binding, Any] = {}
        self._given: dict[Binding, Any] = {}
        self._finals: dict[Binding, Any] = {}
        self._shared: dict[Binding, list[Any]] = {}
        """The lists and dictionaries from outside that each variable may come to hold."""
        self.carried: list[Carried] = []

    def enter(self) -> None:
        """Gives the variables what an iteration sees of the state."""
        self._given = {each: _mapped(tree, "given") for each, tree in self._trees.items()}
        for variable, tree in self._given.items():
            rebind(variable, tree)

    def settle(self) -> bool:
        """Takes in what the body has left, and resets the variables. Gives whether the state was complete."""
        changed_in_place, rebound = self._variables.changed_containers(), self._variables.take_rebound()
        if changed := self._variables.other_change():
            raise Unsteady(f'its body changes "{changed}"')
        for variable, tree in self._given.items():
            pairs = paired_leaves("", tree, _mapped(self._trees[variable], "given"))
            if pairs is None or any(a is not b for _, a, b in pairs):
                raise Unsteady(f'its body both changes and rebinds "{variable.name}"')
        for variable, final in rebound.items():
            if self._variables.reaches(held := list(containers_in(final))):
                self._shared.setdefault(variable, []).extend(held)
            if changed_in_place.intersection(map(id, containers_in(self._variables.first[variable]))):
                raise Unsteady(f'its body both changes and rebinds "{variable.name}"')
        self._finals = {each: self._variables.first[each] for each in self._trees} | rebound
        return all([self._admit(variable, final) for variable, final in self._finals.items()])  # noqa: C419

    def _admit(self, variable: Binding, final: Any) -> bool:
        is_known, is_input = variable in self._trees, variable not in self._outputs
        tree = self._trees.get(variable, self._variables.first[variable])
        is_unseen = variable in self._variables.own and (
            tree is UNBOUND or (self._runs_once and not is_input)
        )
        if is_unseen and not is_known and final is not UNBOUND:
            leaves = [self._output(*leaf, is_input) for leaf in trees.leaves(final, variable.name)]
            self._trees[variable] = trees.rebuilt(final, leaves)
            return False
        if (pairs := paired_leaves(variable.name, tree, final)) is None:
            raise _difference(variable.name, _mapped(tree, "given"), final)
        leaves, is_steady = [], is_known
        for path, old, new in pairs:
            if isinstance(old, Carried) and is_numeric(new):
                is_steady &= old.admit(lift(new), old.given)
            elif not is_same(old, new):
                if not (is_numeric(old) and is_numeric(new)):
                    raise _difference(path, _mapped(old, "given"), new)
                self.carried.append(carried := Carried.like(path, old, is_input, first := lift(old)))
                carried.admit(lift(new), first)
                old, is_steady = carried, False
            leaves.append(old)
        self._trees[variable] = trees.rebuilt(tree, leaves)
        return is_steady

    def _output(self, path: str, leaf: Any, is_input: bool) -> Any:
        if not is_numeric(leaf):
            return leaf
        if any(map(is_dynamic, (model := lift(leaf)).shape)):
            raise Unsteady(f"the length of {title_of(path)} changes, and it outlives its iteration")
        self.carried.append(carried := Carried.like(path, UNBOUND, is_input, model))
        return carried

    def leave(self, origins: Origins, appended: list[Any]) -> None:
        """Each variable gets copies of its lists and dictionaries, which must have no other names."""
        uses = Counter(map(id, containers_in((*self._finals.values(), *appended))))
        lasts = {each: _mapped(tree, "last") for each, tree in self._trees.items()}
        for variable, last in lasts.items():
            held = list(containers_in(self._finals[variable]))
            if variable in self._shared or any(uses[id(each)] > 1 for each in held):
                held += self._shared.get(variable, [])
                forbid_changes(title_of(variable.name), [*held, *containers_in(last)], origins)
        for variable, last in lasts.items():
            rebind(variable, last)
        for variable, last in () if self._runs_once else lasts.items():
            firsts = containers_in(self._variables.first[variable])
            if named := [each for each in firsts if variable_where(partial(is_, each))]:
                forbid_changes(title_of(variable.name), [*named, *containers_in(last)], origins)


def _mapped(tree: Any, role: str) -> Any:
    return trees.mapped_over(lambda leaf: getattr(leaf, role) if isinstance(leaf, Carried) else leaf, tree)
