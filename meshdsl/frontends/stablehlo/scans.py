"""Running totals, such as `cumsum`. They come as windows as long as their dimension, and take linear time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from meshdsl.frontends.stablehlo.converter import Converter
from meshdsl.frontends.stablehlo.ops import Op
from meshdsl.frontends.stablehlo.reducers import TO_DOUBLE, TO_SINGLE, Reducer, rounds
from meshdsl.frontends.stablehlo.tensors import Tensor
from meshdsl.scalar.expressions import Scalar, as_scalar, compare, constant, select

_BLOCK = 16
"""XLA's, so that floats are combined in its order."""


@dataclass(frozen=True)
class _Row:
    """One line through each of some buffers."""

    converter: Converter
    buffers: Sequence[ir.Value]
    at: Callable[[Scalar], Sequence[Scalar]]

    def __getitem__(self, index: Scalar | int) -> list[Scalar]:
        return [self.converter.load(each, self.at(as_scalar(index))) for each in self.buffers]

    def __setitem__(self, index: Scalar | int, values: Sequence[Scalar]) -> None:
        for buffer, value in zip(self.buffers, values, strict=True):
            self.converter.store(buffer, self.at(as_scalar(index)), value)


def scanned(
    converter: Converter,
    op: Op,
    inputs: Sequence[Tensor],
    starts: Sequence[Tensor],
    dim: int,
    backwards: bool,
) -> list[Tensor]:
    shape, length = op.result.shape, op.result.shape[dim]
    # One block rounds as in XLA. Its order from the back is no recurrence, so a wider type makes up for it.
    wider = TO_DOUBLE if backwards else TO_SINGLE if length > _BLOCK else {}
    reducer = Reducer(converter, op.regions[0], wider)
    firsts = reducer.widened([start.expression for start in starts], op.operands)
    block = _BLOCK if rounds(op.regions[0]) else length

    def scan(terms: Callable[[Scalar], list[Scalar]], row: _Row, count: int) -> None:
        """Within each block first. Then a block gets the total of those before it, from another scan."""
        totals = _Row(converter, [converter.allocate((), first.type) for first in firsts], lambda _: ())
        totals[0] = firsts
        with converter.loop(0, count) as step:
            so_far = totals[0]
            if count > block:
                begins = compare("eq", step % block, 0)
                so_far = [select(begins, *pair) for pair in zip(firsts, so_far, strict=True)]
            totals[0] = row[step] = reducer(so_far, terms(step))
        if before := (count - 1) // block:
            buffers = [converter.allocate([before], first.type) for first in firsts]
            offsets = _Row(converter, buffers, lambda index: [index])
            scan(lambda index: row[index * block + (block - 1)], offsets, before)
            with converter.loop(block, count) as step:
                row[step] = reducer(offsets[step // block - 1], row[step])

    converter.hoist([*firsts, *(each.expression for each in inputs)])
    results = [converter.allocate(shape, first.type) for first in firsts]
    with converter.loops(shape[:dim] + shape[dim + 1 :]) as others:

        def at(step: Scalar) -> list[Scalar]:
            return [*others[:dim], constant(length - 1) - step if backwards else step, *others[dim:]]

        scan(
            lambda step: reducer.widened([each.at(at(step)) for each in inputs], op.operands),
            _Row(converter, results, at),
            length,
        )
    totals = [converter.contents(each).expression for each in results]
    return [Tensor(shape, each) for each in reducer.narrowed(totals)]
