"""The state of reading one function, and the steps that the readers of all ops share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.reading.updates import is_last_use
from meshdsl.frontends.mlir.reading.views import Indices, Irregular, View, static
from meshdsl.frontends.mlir.sharding_attributes import shardings
from meshdsl.frontends.mlir.source import Module
from meshdsl.graph.ir import Annotation, Written
from meshdsl.graph.statements import Assign, Buffer, Declare, For, Load, Statement, Store
from meshdsl.graph.transforms.bounds_checks import ViewCheck
from meshdsl.scalar.expressions import Scalar, Variable, as_integer, binary, constant, substitute
from meshdsl.scalar.quasi_affine import counter, value_range
from meshdsl.support.element_types import DTYPES, Array

_ALWAYS_ROOM_FOR = 4096
"""Beyond this many elements, the room for a varying size must not outgrow the largest array."""

Meaning = Scalar | View
Handler = Callable[["Reader", ir.Operation], Meaning | Sequence[Meaning] | None]


class Name(NamedTuple):
    """A tensor or a memref of the source. One that is only a view of another has no buffer."""

    name: str
    location: Location
    buffer: Buffer | None


@dataclass
class Reader:
    module: Module
    handlers: Mapping[str, Handler]
    """By the name of an op, or else of its dialect."""
    kept: frozenset[str]
    """Names that must get a buffer of their own, because a directive is about them."""
    location: Location
    with_shardings: bool

    statements: list[Statement] = field(default_factory=list)
    meanings: dict[ir.Value, Meaning] = field(default_factory=dict)
    names: list[Name] = field(default_factory=list)
    parameters: dict[Buffer, Array] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    linalg_indices: Indices = ()
    carried: set[ir.Value] = field(default_factory=set)
    """Tensors that alone hold the buffer of a loop-carried value."""
    scratch_globals: dict[str, Buffer] = field(default_factory=dict)
    """Globals with no initial value, which begin with the function."""
    read_only: set[Buffer] = field(default_factory=set)
    formulas: dict[Buffer, Callable[[Indices], Scalar]] = field(default_factory=dict)
    """Buffers that never exist, with what computes an element where it is read."""
    epilogue: list[Statement] = field(default_factory=list)
    """What is left to do once the results are known."""
    _around: list[tuple[Variable, Scalar, Scalar]] = field(default_factory=list)
    """The loops that are being read, with their bounds."""
    _copies: bool = False
    _loaded: dict[object, Scalar] = field(default_factory=dict)

    def scalar(self, value: ir.Value) -> Scalar:
        meaning = self.meanings[value]
        assert isinstance(meaning, Scalar)
        return meaning

    def scalars(self, values: Sequence[ir.Value]) -> Indices:
        return tuple(map(self.scalar, values))

    def view(self, value: ir.Value) -> View:
        meaning = self.meanings[value]
        assert isinstance(meaning, View)
        return meaning

    def define(self, value: ir.Value, meaning: Meaning) -> None:
        if isinstance(meaning, View):
            name = self.module.name(value)
            if name in self.kept and not meaning.plain and is_tensor(value):
                meaning = self.materialise(meaning, name)
            # A callee's parameter is only another name, which must not compete with the caller's.
            is_parameter = self.calls and isinstance(value, ir.BlockArgument)
            if not (is_parameter and any(each.name == name for each in self.names)):
                buffer = meaning.buffer if meaning.plain else None
                self.names.append(Name(name, self.module.location(value), buffer))
        self.meanings[value] = meaning

    def read_block(self, block: ir.Block, arguments: Sequence[Meaning] = ()) -> list[Meaning]:
        """Reads all but the terminator, and gives the terminator's operands."""
        for argument, meaning in zip(block.arguments, arguments, strict=True):
            self.define(argument, meaning)
        *body, terminator = (view.operation for view in block.operations)
        outer = self.location
        for op in body:
            here = self.module.location(op)
            self.location = here if here.line else outer
            handler = self.handlers.get(op.name) or self.handlers.get(op.name.partition(".")[0])
            if handler is None or any(len(region.blocks) > 1 for region in op.regions):
                raise Irregular(f"{op.name} has no description as a kernel")
            results = handler(self, op) or ()
            for value, meaning in zip(
                op.results, results if isinstance(results, Sequence) else [results], strict=True
            ):
                self.define(
                    value, self.sharded(meaning, value, shardings(op.attributes, value.result_number))
                )
        self.location = outer
        return [self.meanings[operand] for operand in terminator.operands]

    def sharded(self, meaning: Meaning, value: ir.Value, written: Sequence[Written]) -> Meaning:
        """The value as a tensor of its own with these shardings. Every rank has each scalar."""
        if not (written and self.with_shardings and isinstance(meaning, View)):
            return meaning
        if is_tensor(value):
            copy = self.duplicate if meaning.plain else self.materialise
            meaning = copy(meaning.fixed(), self.module.name(value))
        elif not meaning.plain:
            raise Irregular("a view of a memref has a sharding of its own")
        self.annotate(meaning.buffer, written, self.location)
        return meaning

    def annotate(self, buffer: Buffer, written: Sequence[Written], location: Location) -> None:
        if self.with_shardings:
            self.annotations += [Annotation(buffer, each, location) for each in written]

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
        self._around.append((variable, lower, upper))
        with self.nested() as body:
            yield variable
        self._around.pop()
        self.emit(For(variable, lower, upper, tuple(body), location))

    @contextmanager
    def loops(self, shape: Sequence[Scalar], depth: int = 0) -> Iterator[Indices]:
        """A perfect nest over a shape."""
        if not shape:
            yield ()
            return
        with self.loop(f"d{depth}", constant(0), shape[0]) as first, self.loops(shape[1:], depth + 1) as rest:
            yield (first, *rest)

    def load(self, view: View, indices: Sequence[Scalar] = ()) -> Scalar:
        if view.padding and not view.buffer.size:
            return view.padding
        key = (view.buffer, view.locate(tuple(indices)), view.padding)
        if key not in self._loaded and view.buffer in self.formulas:
            self._loaded[key] = self.formulas[view.buffer](key[1])
        elif key not in self._loaded:
            load = self._loaded[key] = Load(
                view.buffer.element, view.buffer, key[1], self.location, view.padding
            )
            self.emit(load)
        return self._loaded[key]

    def store(self, view: View, indices: Sequence[Scalar], value: Scalar) -> None:
        if view.buffer in self.read_only:
            raise Error(
                f'this changes the global "{view.buffer.name}", but a program keeps nothing between calls. '
                "Pass it as an argument.",
                self.location,
            )
        self.emit(Store(view.buffer, view.locate(tuple(indices)), value, self.location))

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

    def declare(self, name: str, shape: Sequence[Scalar], element: str) -> View:
        """A new buffer. Sizes that vary get room for their largest values, and a view of the part in use."""
        room = self._room_for(shape)
        buffer = Buffer.of_shape(name, static(room), storable(element), self.location)
        self.emit(Declare(buffer))
        return View.of(buffer) if room == tuple(shape) else View.of(buffer).through(shape, lambda at: at)

    def _room_for(self, shape: Sequence[Scalar]) -> Indices:
        if all(as_integer(size) is not None for size in shape):
            return tuple(shape)
        ranges: dict[Scalar, Scalar] = {}
        for variable, *bounds in self._around:
            ranges[variable] = counter(variable.name, *(substitute(each, ranges) for each in bounds))
        sizes = [value_range(binary("arith.maxsi", substitute(size, ranges), 1)) for size in shape]
        largest = max((each.buffer.size for each in self.names if each.buffer), default=0)
        room = [each[-1] for each in sizes if each]
        if len(room) < len(shape) or math.prod(room) > max(largest, _ALWAYS_ROOM_FOR):
            raise Irregular("a size depends on values at run time")
        return tuple(map(constant, room))

    def declare_result(self, value: ir.Value, shape: Sequence[Scalar]) -> View:
        return self.declare(self.module.name(value), shape, str(value.type.element_type))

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

    def updated(self, tensor: ir.Value, result: ir.Value) -> View:
        """The buffer for an op to turn `tensor` into `result` in: its own, if nothing reads that later."""
        view, name = self.view(tensor), self.module.name(result)

        def shares_buffer(value: ir.Value) -> bool:
            meaning = self.meanings.get(value)
            return isinstance(meaning, View) and meaning.buffer is view.buffer

        if (
            tensor in self.carried
            and name not in self.kept
            and is_last_use(tensor, result.owner.operation, shares_buffer)
        ):
            self.carried.add(result)
            return view
        return self.duplicate(view, name)

    @contextmanager
    def in_one_kernel(self, wanted: bool = True) -> Iterator[None]:
        """For a loop whose iterations should be shared out. Inside it, tensors are copied, not renamed."""
        outer, self._copies = self._copies, self._copies or wanted
        yield
        self._copies = outer


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def is_memref(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def storable(element: str) -> str:
    if element not in DTYPES:
        raise Irregular(f"NumPy has no type for {element}")
    return element
