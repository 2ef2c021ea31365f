"""A stable merge sort by any comparator. The rows can be split among ranks, but each runs whole."""

from collections.abc import Callable, Sequence

from meshdsl.graph.statements import Buffer
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select
from meshdsl.tensor.elements import read
from meshdsl.tensor.imperative import StatementBuilder, imperative
from meshdsl.tensor.ir import EmptyOp, Value
from meshdsl.tensor.ops.scalars import call, every

Comparator = Callable[[Sequence[Scalar], Sequence[Scalar]], Scalar]
"""It takes two entries, each an element of every input, and says whether the first must come earlier."""


def merge_sort(inputs: Sequence[Value], dim: int, precedes: Comparator) -> list[Value]:
    """Permutes all inputs alike along `dim`."""
    shape, length = inputs[0].shape, inputs[0].shape[dim]
    if not inputs[0].size:
        return list(inputs)
    with (
        imperative([EmptyOp(shape, each.dtype) for each in inputs]) as nest,
        nest.loops(shape[:dim] + shape[dim + 1 :]) as others,
    ):
        # Each pass merges from one half of a row's scratch into the other.
        rows = [nest.allocate((2, length), each.element) for each in inputs]
        with nest.loop(0, length) as index:
            for row, source in zip(rows, inputs, strict=True):
                nest.store(row, (0, index), read(source, [*others[:dim], index, *others[dim:]]))
        passes = (length - 1).bit_length()
        _merge(nest, rows, passes, precedes)
        with nest.loop(0, length) as index:
            for row, result in zip(rows, nest.buffers, strict=True):
                nest.store(result, [*others[:dim], index, *others[dim:]], nest.load(row, (passes % 2, index)))
    return list(nest.results)


def _merge(nest: StatementBuilder, rows: list[Buffer], passes: int, precedes: Comparator) -> None:
    length = rows[0].shape[1]
    cursor = nest.allocate((), "index")
    nest.store(cursor, (), constant(0))
    with nest.loop(0, passes) as turn, nest.loop(0, length) as place:
        width = call("arith.shli", constant(1), turn)
        start = call("arith.andi", place, constant(0) - width * 2)
        middle, end = (binary("arith.minsi", start + width * runs, length) for runs in (1, 2))
        left = select(compare("eq", place, start), start, nest.load(cursor, ()))
        right = middle + place - left
        lefts, rights = (
            [nest.load(row, (turn % 2, binary("arith.minsi", each, length - 1))) for row in rows]
            for each in (left, right)
        )
        overtakes = every([compare("slt", right, end), precedes(rights, lefts)])
        from_right = call("arith.ori", compare("sge", left, middle), overtakes)
        for row, one, other in zip(rows, lefts, rights, strict=True):
            nest.store(row, ((turn + 1) % 2, place), select(from_right, other, one))
        nest.store(cursor, (), select(from_right, left, left + 1))
