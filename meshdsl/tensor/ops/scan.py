"""Inclusive prefix scans along one dimension, such as `cumsum`. The other dimensions can be split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from meshdsl.graph.statements import Buffer
from meshdsl.scalar.expressions import Scalar, as_scalar, compare, constant, select
from meshdsl.tensor.builder import results_like
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.imperative import StatementBuilder, imperative
from meshdsl.tensor.ir import EmptyOp, UpdateOp, Value
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.creation import cast
from meshdsl.tensor.ops.reduction import Reducer, Scalars


def scan_in_place(source: Value, dim: int, combine: Callable[[Scalar, Scalar], Scalar]) -> Value:
    """Begins with the first element, and keeps the totals in the result. Its loops are in memory order."""
    if not source.size or source.shape[dim] == 1:
        return source
    (result,), before = results_like([source]), variables(len(source.shape))
    at = (*before[:dim], before[dim] + 1, *before[dim + 1 :])
    extents = tuple(size - (each == dim) for each, size in enumerate(source.shape))
    UpdateOp([result], [source], extents, at, [combine(read(result, before), read(result, at))])
    return result


@dataclass(frozen=True)
class _ScanRow:
    """One line through each of some buffers."""

    nest: StatementBuilder
    buffers: Sequence[Buffer]
    at: Callable[[Scalar], Sequence[Scalar]]

    def __getitem__(self, index: Scalar | int) -> list[Scalar]:
        return [self.nest.load(each, self.at(as_scalar(index))) for each in self.buffers]

    def __setitem__(self, index: Scalar | int, values: Scalars) -> None:
        for buffer, value in zip(self.buffers, values, strict=True):
            self.nest.store(buffer, self.at(as_scalar(index)), value)


def scan(
    inputs: Sequence[Value],
    reducer: Reducer,
    dim: int,
    dtypes: Sequence[DType],
    reverse: bool = False,
    block: int | None = None,
) -> list[Value]:
    """The running totals of each row, as `dtypes`. Scanning in blocks keeps the chains of roundings short."""
    shape, length = inputs[0].shape, inputs[0].shape[dim]
    block = block or length
    kept = reducer.dtypes if length > block else dtypes

    def scan_row(terms: Callable[[Scalar], Scalars], row: _ScanRow, count: int) -> None:
        """Within each block first. Then a block gets the total of those before it, from another scan."""
        totals = _ScanRow(nest, [nest.allocate((), start.type) for start in reducer.starts], lambda _: ())
        totals[0] = reducer.starts
        with nest.loop(0, count) as step:
            so_far = totals[0]
            if count > block:
                begins = compare("eq", step % block, 0)
                so_far = [select(begins, *pair) for pair in zip(reducer.starts, so_far, strict=True)]
            totals[0] = new = reducer.combine(so_far, terms(step))
            row[step] = [
                converted(*each, reducer.policy) for each in zip(new, reducer.dtypes, kept, strict=True)
            ]
        if count > block:
            before = (count - 1) // block
            offsets = _ScanRow(nest, [nest.allocate([before], x.type) for x in reducer.starts], lambda i: [i])
            scan_row(lambda index: row[index * block + (block - 1)], offsets, before)
            with nest.loop(block, count) as step:
                row[step] = reducer.combine(offsets[step // block - 1], row[step])

    with (
        imperative([EmptyOp(shape, dtype) for dtype in kept]) as nest,
        nest.loops(shape[:dim] + shape[dim + 1 :]) as others,
    ):

        def at(step: Scalar) -> list[Scalar]:
            return [*others[:dim], constant(length - 1) - step if reverse else step, *others[dim:]]

        scan_row(lambda step: reducer.terms(inputs, at(step)), _ScanRow(nest, nest.buffers, at), length)
    return list(map(cast, nest.results, dtypes))
