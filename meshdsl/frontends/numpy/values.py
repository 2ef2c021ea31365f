"""What a trace records: values that never change, and the steps that compute them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from meshdsl.frontends.numpy.recording import Block, current
from meshdsl.scalar.expressions import Apply, Scalar, Symbol, Variable, apply, post_order, substitute
from meshdsl.support.element_types import Array
from meshdsl.tensor.dtypes import DType, element_type

Shape = tuple[int, ...]
Indices = tuple[Scalar, ...]

READ = "read"
"""An element of a value. Its operands are the value's handle and the subscripts."""
_MOST_LIGHT_OPS = 48
_MOST_SCALAR_OPS = 256


@cache
def variable(dim: int) -> Variable:
    return Variable("index", f"d{dim}")


def variables(count: int) -> Indices:
    """The loops of a step. All steps share them, so equal reads are the same scalar."""
    return tuple(map(variable, range(count)))


@dataclass(eq=False)
class Step:
    def __post_init__(self) -> None:
        trace = current()
        self.location, self.block = trace.location, self._block()
        self.block.steps.append(self)

    def _block(self) -> Block:
        return current().blocks[-1]


@dataclass(eq=False)
class Value(Step):
    shape: Shape
    dtype: DType

    def __post_init__(self) -> None:
        super().__post_init__()
        self.handle = Handle(element_type(self.dtype), self)
        self.label = current().call.rpartition(".")[2]
        self.name = ""
        """The Python variable that holds it."""
        self.is_update = False
        """It is the later contents of a variable, and no new meaning of its name."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Handle(Scalar):
    """Stands for a value in an expression."""

    value: Value


@dataclass(eq=False)
class Argument(Value):
    symbol: Symbol | None = None
    """Set if it is passed as a scalar."""
    sharding: str = ""


@dataclass(eq=False)
class Parameter(Value):
    data: Array

    def _block(self) -> Block:
        return current().blocks[0]


@dataclass(eq=False)
class Empty(Value):
    home: Block | None = None

    def _block(self) -> Block:
        return self.home or super()._block()


@dataclass(eq=False)
class Formula(Value):
    """Each element is an expression of its subscripts."""

    expression: Scalar
    light: bool = False
    """Whoever reads an element computes it."""
    fusible: bool = True


@dataclass(eq=False)
class Derived(Value):
    """The same elements as another value."""

    source: Value


class Reshaped(Derived):
    pass


@dataclass(eq=False)
class Annotated(Derived):
    sharding: str


@dataclass(eq=False)
class Carried(Derived):
    """What a loop's body sees of a value from outside. It is that value, unless the body gives a `final`."""

    home: Block
    final: Value | None = None

    def _block(self) -> Block:
        return self.home


class Result(Value):
    """Of a nest or a loop. Inside a nest, it stands for the contents so far."""


@dataclass(eq=False)
class Nest(Step):
    """Loops that store an expression into each result, which begins as its start."""

    extents: Shape
    starts: Sequence[Value]
    results: Sequence[Result]
    indices: Indices
    expressions: Sequence[Scalar]
    fusible: bool = True
    """Whether it may compute its operands itself."""
    is_assignment: bool = False
    """It stores each element at most once, and doesn't read its result."""


@dataclass(eq=False)
class Loop(Step):
    """It runs `count` times, or else while its first carried value is true."""

    body: Block
    index: Symbol | None
    count: Scalar | None
    carried: Sequence[Carried]
    results: Sequence[Result] = field(default_factory=list)


@dataclass(eq=False)
class Assertion(Step):
    expression: Scalar


def read(value: Value, indices: Sequence[Scalar]) -> Scalar:
    if isinstance(value, Formula) and value.light:
        return evaluated(value.expression, indices)
    if isinstance(value, Argument) and value.symbol:
        return value.symbol
    return apply(READ, (value.handle, *indices), value.handle.type)


def evaluated(expression: Scalar, indices: Sequence[Scalar]) -> Scalar:
    pairs = zip(variables(len(indices)), indices, strict=True)
    return substitute(expression, {loop: index for loop, index in pairs if loop is not index})


def as_read(scalar: Scalar) -> tuple[Value, Indices] | None:
    if isinstance(scalar, Apply) and scalar.name == READ and isinstance(handle := scalar.operands[0], Handle):
        return handle.value, scalar.operands[1:]
    return None


def reads(expressions: Sequence[Scalar]) -> Iterator[tuple[Value, Indices]]:
    return filter(None, map(as_read, post_order(expressions)))


def reads_arrays(expression: Scalar) -> bool:
    return any(isinstance(leaf, Handle) and leaf.value.shape for leaf in expression.leaves)


def formula(shape: Shape, dtype: DType, expression: Scalar, moves: bool = False) -> Formula:
    """`moves` says that it only reads elements from other places."""
    most = _MOST_LIGHT_OPS if shape else _MOST_SCALAR_OPS
    light = moves or not reads_arrays(expression)
    if light:
        parts = list(islice(post_order([expression]), most + 1))
        costly = shape and any(isinstance(each, Apply) and each.name.startswith("math.") for each in parts)
        light = len(parts) <= most and (moves or not costly)
    return Formula(shape, dtype, expression, light)


def stored(value: Value) -> Value:
    """The value as one that lies in memory."""
    if not isinstance(value, Formula):
        return value
    return Formula(value.shape, value.dtype, read(value, variables(len(value.shape))), fusible=False)


def root(value: Value) -> Value:
    """The value whose memory it may share."""
    while isinstance(value, Derived) and not (isinstance(value, Carried) and value.final):
        value = value.source
    return value
