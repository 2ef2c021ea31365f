"""A stable merge sort of each row. The rows can be split among ranks."""

from collections.abc import Callable, Sequence

from mlir import ir

from meshdsl.frontends.stablehlo.building import Builder
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.numbers import call, every
from meshdsl.frontends.stablehlo.ops import Op
from meshdsl.frontends.stablehlo.tensors import Tensor
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select

Order = Callable[[list[Scalar], list[Scalar]], Scalar]


def _sort(converter: Converter, op: Op, *inputs: Tensor) -> list[Tensor]:
    def precedes(first: list[Scalar], second: list[Scalar]) -> Scalar:
        pairs = zip(first, second, strict=True)
        return converter.applied(op.regions[0], *(each for pair in pairs for each in pair))[0]

    return merge_sort(converter, inputs, op.attributes.get("dimension", -1) % inputs[0].rank, precedes)


def merge_sort(converter: Builder, inputs: Sequence[Tensor], dim: int, precedes: Order) -> list[Tensor]:
    shape = inputs[0].shape
    converter.hoist(each.expression for each in inputs)
    results = [converter.allocate(shape, each.element) for each in inputs]
    with converter.loops(shape[:dim] + shape[dim + 1 :]) as others:

        def at(index: Scalar) -> list[Scalar]:
            return [*others[:dim], index, *others[dim:]]

        # Each pass merges from one half of a row's scratch into the other.
        rows = [converter.allocate((2, shape[dim]), each.element) for each in inputs]
        with converter.loop(0, shape[dim]) as index:
            for row, source in zip(rows, inputs, strict=True):
                converter.store(row, (0, index), source.at(at(index)))
        passes = (shape[dim] - 1).bit_length()
        _merge(converter, rows, passes, precedes)
        with converter.loop(0, shape[dim]) as index:
            for row, result in zip(rows, results, strict=True):
                converter.store(result, at(index), converter.load(row, (passes % 2, index)))
    return list(map(converter.contents, results))


def _merge(converter: Builder, rows: list[ir.Value], passes: int, precedes: Order) -> None:
    length = rows[0].type.shape[1]
    cursor = converter.allocate((), "index")
    converter.store(cursor, (), constant(0))
    with converter.loop(0, passes) as turn, converter.loop(0, length) as place:
        width = call("arith.shli", constant(1), turn)
        start = call("arith.andi", place, constant(0) - width * 2)
        middle, end = (binary("arith.minsi", start + width * runs, length) for runs in (1, 2))
        left = select(compare("eq", place, start), start, converter.load(cursor, ()))
        right = middle + place - left
        lefts, rights = (
            [converter.load(row, (turn % 2, binary("arith.minsi", each, length - 1))) for row in rows]
            for each in (left, right)
        )
        overtakes = every([compare("slt", right, end), precedes(rights, lefts)])
        from_right = call("arith.ori", compare("sge", left, middle), overtakes)
        for row, one, other in zip(rows, lefts, rights, strict=True):
            converter.store(row, ((turn + 1) % 2, place), select(from_right, other, one))
        converter.store(cursor, (), select(from_right, left, left + 1))


HANDLERS: dict[str, Handler] = {"sort": _sort}
