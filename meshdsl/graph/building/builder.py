"""Build a `Function` statement by statement: its buffers, loops, loads and stores."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from meshdsl.errors import Error, Location
from meshdsl.graph.actions import OutputAction
from meshdsl.graph.building.views import Indices, Irregular, ScalarOrView, View, static
from meshdsl.graph.function import Function
from meshdsl.graph.index_tables import IndexTable
from meshdsl.graph.ir import Annotation, NamedValue, ShardingAttribute
from meshdsl.graph.routines.routine import RoutineCall
from meshdsl.graph.signature import Formal
from meshdsl.graph.statements import (
    Assign,
    Buffer,
    Declare,
    For,
    Invoke,
    Load,
    Output,
    Statement,
    Store,
    written,
)
from meshdsl.graph.transforms.bounds_checks import ViewCheck, view_check
from meshdsl.scalar.expressions import Scalar, Variable, as_integer, binary, constant, substitute
from meshdsl.scalar.ranges import induction_symbol, value_range
from meshdsl.support.element_types import DTYPES, Array

_SMALL_CAPACITY = 4096
"""Beyond this many elements, a buffer with dynamic sizes must not be larger than the largest array."""


@dataclass
class FunctionBuilder:
    """Call `argument` for each formal, emit the body, call `result` for each result, and then `finish`."""

    location: Location
    """Of the statements that are emitted next."""
    kept: frozenset[str]
    """Names that must get a buffer of their own, because a directive is about them."""
    with_shardings: bool
    """Whether the source's own shardings count."""

    arguments: list[tuple[Formal, Buffer]] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    names: list[NamedValue] = field(default_factory=list)
    parameters: dict[Buffer, Array] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)
    scratch_globals: dict[str, Buffer] = field(default_factory=dict)
    """Globals with no initial value, which begin with the function."""
    read_only: set[Buffer] = field(default_factory=set)
    epilogue: list[Statement] = field(default_factory=list)
    """What is left to do once the results are known."""
    _formulas: dict[Buffer, Callable[[Indices], Scalar]] = field(default_factory=dict)
    """Buffers that never exist, with what computes an element where it is read."""
    _enclosing: list[tuple[Variable, Scalar, Scalar]] = field(default_factory=list)
    """The enclosing loops, with their bounds."""
    _copies: bool = False
    _loaded: dict[object, Scalar] = field(default_factory=dict)

    def argument(self, formal: Formal) -> ScalarOrView:
        self.arguments.append((formal, buffer := formal.buffer()))
        if formal.kind != "scalar":
            return View.of(buffer)
        self.names.append(NamedValue(formal.name, formal.location, buffer))
        return self.load(View.of(buffer)) if formal.value is None else constant(formal.value, formal.element)

    def parameter(self, name: str, shape: tuple[int, ...], element: str, data: Array, is_fixed: bool) -> View:
        """A constant array. Unless it is fixed, it may be updated between runs, as a module's weights are."""
        for known, contents in self.parameters.items():
            if contents is data and (known.shape, known.element) == (shape or (1,), element):
                return View.of(known)  # Tied weights are one tensor with several names.
        buffer = Buffer.of_shape(name, shape, element, self.location)
        if is_fixed and data.dtype.kind == "i" and data.size:
            buffer.table = IndexTable(name, data)
        self.parameters[buffer] = data
        return View.of(buffer)

    def record_name(self, name: str, view: View, location: Location) -> None:
        """Lets directives refer to the view. Materialise it first if the name is in `kept`."""
        self.names.append(NamedValue(name, location, view.buffer if view.plain else None))

    def result(self, name: str, value: ScalarOrView) -> Buffer:
        """The buffer in which the function returns a value."""
        if isinstance(value, View) and value.plain:
            return (self.duplicate(value, name) if value.buffer in written(self.epilogue) else value).buffer
        if isinstance(value, View):
            result = self.materialise(value.fixed(), name)
            self.names = [
                each._replace(buffer=result.buffer) if each.name == name and not each.buffer else each
                for each in self.names
            ]
        else:
            result = self.declare(name, (), value.type)
            self.store(result, (), value)
            self.record_name(name, result, self.location)
        return result.buffer

    def annotate(self, buffer: Buffer, shardings: Sequence[ShardingAttribute], location: Location) -> None:
        if self.with_shardings:
            self.annotations += [Annotation(buffer, each, location) for each in shardings]

    def sharded_copy(self, view: View, name: str, shardings: Sequence[ShardingAttribute]) -> View:
        """A tensor of its own with these shardings, or the view itself if shardings are ignored."""
        if not (shardings and self.with_shardings):
            return view
        copy = (self.duplicate if view.plain else self.materialise)(view.fixed(), name)
        self.annotate(copy.buffer, shardings, self.location)
        return copy

    def annotated_results(
        self, results: Sequence[Buffer], shardings: Sequence[Sequence[ShardingAttribute]]
    ) -> list[Buffer]:
        """A result's sharding must not bind whatever else has its buffer, so a shared one is duplicated."""
        taken = {*(buffer for _, buffer in self.arguments), *self.parameters}
        taken.update(each.buffer for each in self.annotations)
        annotated = list(results)
        for at, (buffer, own) in enumerate(zip(results, shardings, strict=True)):
            if own and (buffer in taken or results.count(buffer) > 1):
                annotated[at] = self.sharded_copy(View.of(buffer), f"result{at}", own).buffer
            else:
                self.annotate(buffer, own, self.location)
        return annotated

    def finish(self, name: str, results: Sequence[Buffer]) -> Function:
        return Function(
            name,
            tuple(formal for formal, _ in self.arguments),
            tuple(buffer for _, buffer in self.arguments),
            self.parameters,
            (*map(Declare, self.scratch_globals.values()), *self.statements, *self.epilogue),
            tuple(results),
            tuple(self.names),
            tuple(self.annotations),
            self.kept,
        )

    def emit(self, statement: Statement) -> None:
        if not isinstance(statement, Load | ViewCheck):
            self._loaded.clear()
        self.statements.append(statement)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collects the statements of a region."""
        outer = self.statements, self._loaded
        self.statements, self._loaded = [], {}
        yield self.statements
        self.statements, self._loaded = outer

    @contextmanager
    def loop(self, name: str, lower: Scalar, upper: Scalar) -> Iterator[Variable]:
        variable, location = Variable("index", name), self.location
        self._enclosing.append((variable, lower, upper))
        with self.nested() as body:
            yield variable
        self._enclosing.pop()
        self.emit(For(variable, lower, upper, tuple(body), location))

    @contextmanager
    def loops(self, shape: Sequence[Scalar], names: Sequence[str] = ()) -> Iterator[Indices]:
        """A perfect nest over a shape. Without names, its loops are `d0`, `d1` and so on."""
        if not shape:
            yield ()
            return
        first, *others = names or [f"d{depth}" for depth in range(len(shape))]
        with self.loop(first, constant(0), shape[0]) as outer, self.loops(shape[1:], others) as inner:
            yield (outer, *inner)

    def load(self, view: View, indices: Sequence[Scalar] = ()) -> Scalar:
        if view.padding and not view.buffer.size:
            return view.padding
        key = (view.buffer, view.locate(tuple(indices)), view.padding)
        if key not in self._loaded and view.buffer in self._formulas:
            self._loaded[key] = self._formulas[view.buffer](key[1])
        elif key not in self._loaded:
            load = self._loaded[key] = Load(
                view.buffer.element, view.buffer, key[1], self.location, view.padding
            )
            self.emit(load)
        return self._loaded[key]

    def check_indices(self, view: View, indices: Sequence[Scalar], name: str) -> None:
        """Checks subscripts against a view's bounds. Those of buffers are checked as kernels are formed."""
        for dim, (index, extent) in enumerate(zip(indices, () if view.plain else view.shape, strict=False)):
            check = view_check(index, extent, name, dim, self.location)
            if check and not (isinstance(check, ViewCheck) and view.buffer in self._formulas):
                self.emit(check)

    def store(self, view: View, indices: Sequence[Scalar], value: Scalar) -> None:
        if view.buffer in self.read_only:
            raise Error(
                f'this changes the global "{view.buffer.name}", but a program keeps nothing between calls. '
                "Pass it as an argument.",
                self.location,
            )
        self.emit(Store(view.buffer, view.locate(tuple(indices)), value, self.location))

    def write_output(self, action: OutputAction, operands: Sequence[tuple[str, View]]) -> None:
        """Each operand comes with the name for its copy, which it needs if it is only a view."""
        self.emit(Output(action, self._whole_buffers(operands), self.location))

    def invoke(
        self, call: RoutineCall, inputs: Sequence[tuple[str, View]], starts: Sequence[tuple[str, View]]
    ) -> list[View]:
        """The routine's results. An input comes with the name for its copy, and a start with its result's."""
        buffers, results = self._whole_buffers(inputs), [self.duplicate(view, name) for name, view in starts]
        self.emit(Invoke(call, buffers, tuple(each.buffer for each in results), self.location))
        return results

    def _whole_buffers(self, operands: Sequence[tuple[str, View]]) -> tuple[Buffer, ...]:
        return tuple((x if x.plain else self.materialise(x.fixed(), name)).buffer for name, x in operands)

    def check_agree(self, sizes: Sequence[Scalar], others: Sequence[Scalar]) -> None:
        """MLIR's verifier can't compare sizes that were dynamic until the program was specialised."""
        for pair in zip(map(as_integer, sizes), map(as_integer, others), strict=True):
            if None not in pair and pair[0] != pair[1]:
                raise Error(
                    f"the operands of this op disagree on a size: {pair[0]} against {pair[1]}. "
                    "Check the shapes that the program was specialised for.",
                    self.location,
                )

    def copy(self, source: View, target: View) -> None:
        self.check_agree(source.shape, target.shape)
        with self.loops(source.shape) as indices:
            self.store(target, indices, self.load(source, indices))

    def fill(self, target: View, value_at: Callable[[Indices], Scalar]) -> View:
        """Emits a nest that computes each element of the target from its indices."""
        with self.loops(target.shape) as indices:
            self.store(target, indices, value_at(indices))
        return target

    def declare(self, name: str, shape: Sequence[Scalar], element: str) -> View:
        """A new buffer. Dynamic sizes get their upper bounds, and the view is of the part in use."""
        capacity = self._capacity_for(shape)
        buffer = Buffer.of_shape(name, static(capacity), storable(element), self.location)
        self.emit(Declare(buffer))
        return View.of(buffer) if capacity == tuple(shape) else View.of(buffer).through(shape, lambda at: at)

    def _capacity_for(self, shape: Sequence[Scalar]) -> Indices:
        if all(as_integer(size) is not None for size in shape):
            return tuple(shape)
        ranges: dict[Scalar, Scalar] = {}
        for variable, *bounds in self._enclosing:
            ranges[variable] = induction_symbol(variable.name, *(substitute(each, ranges) for each in bounds))
        sizes = [value_range(binary("arith.maxsi", substitute(size, ranges), 1)) for size in shape]
        largest = max((each.buffer.size for each in self.names if each.buffer), default=0)
        capacity = [each[-1] for each in sizes if each]
        if len(capacity) < len(shape) or math.prod(capacity) > max(largest, _SMALL_CAPACITY):
            raise Irregular("a size depends on values at run time")
        return tuple(map(constant, capacity))

    def generate(
        self, name: str, shape: Sequence[Scalar], element: str, value_at: Callable[[Indices], Scalar]
    ) -> View:
        """A new buffer, and the nest that fills it."""
        return self.fill(self.declare(name, shape, element), value_at)

    def formula(self, name: str, shape: Indices, element: str, value_at: Callable[[Indices], Scalar]) -> View:
        """Like `generate`, but fused into its users: an element is computed wherever it is loaded."""
        buffer = Buffer.of_shape(name, static(shape), element, self.location)
        self._formulas[buffer] = value_at
        return View.of(buffer).through(shape, lambda at: at)

    def assign(self, targets: Sequence[View], sources: Sequence[View]) -> None:
        """Each target takes the contents of its source."""
        moved = [pair for pair in zip(targets, sources, strict=True) if pair[0] is not pair[1]]
        if self._copies or not all(target.plain for target in targets):
            shared = len(moved) > 1
            held = [self.materialise(source, source.buffer.name) if shared else source for _, source in moved]
            for (target, _), source in zip(moved, held, strict=True):
                self.copy(source, target)
        elif moved:
            plain = [
                source if source.plain else self.materialise(source, to.buffer.name) for to, source in moved
            ]
            self.emit(Assign(tuple(to.buffer for to, _ in moved), tuple(source.buffer for source in plain)))

    def duplicate(self, source: View, name: str) -> View:
        """A new buffer that starts with the contents of a view."""
        target = self.declare(name, source.shape, source.buffer.element)
        self.assign([target], [source])
        return target

    def materialise(self, source: View, name: str) -> View:
        """A new buffer, with a kernel of its own that copies a view into it."""
        target = self.declare(name, source.shape, source.buffer.element)
        self.copy(source, target)
        return target

    @contextmanager
    def in_one_kernel(self, wanted: bool = True) -> Iterator[None]:
        """For a loop that should become one kernel. Inside it, `assign` copies and doesn't rename."""
        outer, self._copies = self._copies, self._copies or wanted
        yield
        self._copies = outer


def storable(element: str) -> str:
    if element not in DTYPES:
        raise Irregular(f"NumPy has no type for {element}")
    return element
