"""Build an `ImperativeOp`: loops that load and store elements, such as those of a sort."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from meshdsl.errors import Location
from meshdsl.graph.statements import Buffer, Declare, For, If, Load, Statement, Store
from meshdsl.scalar.expressions import Scalar, Variable, as_scalar
from meshdsl.tensor.builder import results_like
from meshdsl.tensor.ir import ImperativeOp, Value, current_builder

Index = Scalar | int


class StatementBuilder:
    """Its expressions may `read` any tensor from outside."""

    def __init__(self, starts: Sequence[Value]) -> None:
        self._location = current_builder().location or Location("")
        self.statements: list[Statement] = []
        self.buffers = [Buffer.of_shape("result", x.shape, x.element, self._location) for x in starts]
        """One for each start, with its contents."""
        self.results: Sequence[Value] = ()
        """What the buffers hold in the end."""

    def allocate(self, shape: Sequence[int], element: str) -> Buffer:
        """A scratch buffer, with undefined contents."""
        buffer = Buffer.of_shape(f"{current_builder().label}.scratch", tuple(shape), element, self._location)
        self.statements.append(Declare(buffer))
        return buffer

    def load(self, buffer: Buffer, indices: Sequence[Index]) -> Scalar:
        self.statements.append(
            load := Load(buffer.element, buffer, tuple(map(as_scalar, indices)), self._location)
        )
        return load

    def store(self, buffer: Buffer, indices: Sequence[Index], value: Scalar) -> None:
        self.statements.append(Store(buffer, tuple(map(as_scalar, indices)), value, self._location))

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    @contextmanager
    def loop(self, lower: Index, upper: Index, name: str = "k") -> Iterator[Scalar]:
        with self._nested() as body:
            yield (index := Variable("index", name))
        self.statements.append(For(index, as_scalar(lower), as_scalar(upper), tuple(body), self._location))

    @contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[list[Scalar]]:
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop(0, extent, f"d{dim}")) for dim, extent in enumerate(shape)]

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.statements.append(If(condition, tuple(body), (), self._location))


@contextmanager
def imperative(starts: Sequence[Value]) -> Iterator[StatementBuilder]:
    """The builder's `results` can be used after the block. An `EmptyOp` starts a buffer with no contents."""
    yield (nest := StatementBuilder(starts))
    op = ImperativeOp(results_like(starts), starts, nest.buffers, tuple(nest.statements))
    nest.results = op.results
