"""The buffers of a loop nest as arrays of `Number`s, so that an algorithm reads as in a textbook."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from meshdsl.graph.statements import Buffer
from meshdsl.scalar.expressions import Scalar, as_scalar
from meshdsl.tensor.dtypes import INT, DType, element_type
from meshdsl.tensor.imperative import Index, StatementBuilder, imperative
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.number import Number
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.scalars import from_index

Key = Index | tuple[Index, ...]


@dataclass
class NumberArray:
    """Reading an element adds a load to the nest, and assigning to one a store."""

    nest: StatementBuilder
    buffer: Buffer
    dtype: DType
    batch: Sequence[Scalar] = ()
    """The subscripts of the buffer's first dimensions."""

    def _indices(self, key: Key) -> list[Index]:
        return [*self.batch, *(key if isinstance(key, tuple) else [key])]

    def __getitem__(self, key: Key) -> Number:
        return Number(self.nest.load(self.buffer, self._indices(key)), self.dtype, NUMPY)

    def __setitem__(self, key: Key, value: Number | complex) -> None:
        number = value.to(self.dtype) if isinstance(value, Number) else Number.of(value, self.dtype, NUMPY)
        self.nest.store(self.buffer, self._indices(key), number.scalar)

    def swap(self, one: Key, other: Key) -> None:
        self[one], self[other] = self[other], self[one]


def accumulator(nest: StatementBuilder, dtype: DType, start: Number | complex = 0) -> NumberArray:
    """A scratch number, whose subscript is `()`."""
    cell = NumberArray(nest, nest.allocate((), element_type(dtype)), dtype)
    cell[()] = start
    return cell


def index_number(index: Index) -> Number:
    return Number(from_index(as_scalar(index)), INT, NUMPY)


@contextmanager
def for_each_matrix(*starts: Value) -> Iterator[tuple[StatementBuilder, list[NumberArray]]]:
    """Loops over the batch dimensions of the first start, and gives each start's part in the iteration."""
    with imperative(starts) as nest, nest.loops(starts[0].shape[:-2]) as batch:
        pairs = zip(nest.buffers, starts, strict=True)
        yield nest, [NumberArray(nest, buffer, start.dtype, batch) for buffer, start in pairs]
