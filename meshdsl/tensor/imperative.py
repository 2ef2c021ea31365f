"""Build an `ImperativeOp`: loops that load and store elements, such as those of a sort."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from meshdsl.errors import Location
from meshdsl.graph.statements import Buffer, Check, Declare, For, If, Load, Statement, Store
from meshdsl.scalar.expressions import Scalar, Variable, as_scalar
from meshdsl.tensor.builder import results_like
from meshdsl.tensor.ir import ImperativeOp, Value, current_builder
from meshdsl.tensor.sizes import capacities

Index = Scalar | int


@dataclass(frozen=True, eq=False)
class LocatedCheck(Check):
    """Its message doesn't have the line yet."""

    location: Location


def location_of(statement: Statement) -> Location | None:
    location = vars(statement.buffer if isinstance(statement, Declare) else statement).get("location")
    return location if location and location.line else None


class StatementBuilder:
    """Its expressions may `read` any tensor from outside."""

    def __init__(self, starts: Sequence[Value]) -> None:
        self.statements: list[Statement] = []
        self.buffers = [
            Buffer.of_shape("result", capacities(x.shape), x.element, self.location) for x in starts
        ]
        """One for each start, with its contents."""
        self.results: Sequence[Value] = ()
        """What the buffers hold in the end."""

    @property
    def location(self) -> Location:
        return current_builder().location or Location("")

    def emit(self, statement: Statement) -> None:
        self.statements.append(statement)

    def allocate(self, shape: Sequence[int], element: str, name: str = "") -> Buffer:
        """A scratch buffer, with undefined contents."""
        name = name or f"{current_builder().label}.scratch"
        self.emit(Declare(buffer := Buffer.of_shape(name, tuple(shape), element, self.location)))
        return buffer

    def load(self, buffer: Buffer, indices: Sequence[Index]) -> Scalar:
        self.emit(load := Load(buffer.element, buffer, tuple(map(as_scalar, indices)), self.location))
        return load

    def store(self, buffer: Buffer, indices: Sequence[Index], value: Scalar) -> None:
        self.emit(Store(buffer, tuple(map(as_scalar, indices)), value, self.location))

    def check(self, condition: Scalar, message: str) -> None:
        self.emit(LocatedCheck(condition, message, self.location))

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    @contextmanager
    def loop(self, lower: Index, upper: Index, name: str = "k") -> Iterator[Scalar]:
        with self.nested() as body:
            yield (index := Variable("index", name))
        self.emit(For(index, as_scalar(lower), as_scalar(upper), tuple(body), self.location))

    @contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[list[Scalar]]:
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop(0, extent, f"d{dim}")) for dim, extent in enumerate(shape)]

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.emit(If(condition, tuple(body), (), self.location))


@contextmanager
def imperative(starts: Sequence[Value]) -> Iterator[StatementBuilder]:
    """The builder's `results` can be used after the block. An `EmptyOp` starts a buffer with no contents."""
    for size in (size for each in starts for size in each.shape):
        operator.index(size)  # The statements would need to know a size that is dynamic.
    yield (nest := StatementBuilder(starts))
    op = ImperativeOp(results_like(starts), starts, nest.buffers, tuple(nest.statements))
    nest.results = op.results
