"""The functions that reductions combine elements with, in the types that their totals are kept in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from meshdsl.frontends.stablehlo.converter import Converter
from meshdsl.frontends.stablehlo.numbers import converted, kind
from meshdsl.frontends.stablehlo.ops import Block, Op, Value
from meshdsl.frontends.stablehlo.pointwise import POINTWISE
from meshdsl.scalar.expressions import Scalar

TO_SINGLE = {"f16": "f32", "bf16": "f32"}
TO_DOUBLE = {"f16": "f64", "bf16": "f64", "f32": "f64", "complex<f32>": "complex<f64>"}

_ROUNDING = ("add", "subtract", "multiply", "divide")
_AT_ANY_WIDTH = {*POINTWISE, "constant", "broadcast_in_dim"} - {"bitcast_convert", "reduce_precision"}


def rounds(region: Block) -> bool:
    """Whether its errors add up, unlike those of a maximum or of integers."""
    return any(op.name in _ROUNDING and kind(op.result.element) in "fc" for op in region.ops)


def is_real_sum(region: Block) -> bool:
    """The lowering knows these, and keeps them accurate at any length."""
    match region.ops:
        case [Op(name="add") as op]:
            return kind(op.result.element) == "f" and set(op.operands) == set(region.arguments)
    return False


class Reducer:
    def __init__(self, converter: Converter, region: Block, wider: Mapping[str, str]) -> None:
        """`wider` gives the type that takes the place of a narrow one, if the region rounds."""
        can_widen = rounds(region) and all(op.name in _AT_ANY_WIDTH for op in region.ops)
        self._converter, self._results = converter, region.returned
        self._region = _widened(region, wider) if can_widen else region

    def __call__(self, totals: Sequence[Scalar], terms: Sequence[Scalar]) -> list[Scalar]:
        return self._converter.applied(self._region, *totals, *terms)

    def widened(self, scalars: Sequence[Scalar], inputs: Sequence[Value]) -> list[Scalar]:
        """Elements of the inputs, in the types of the totals."""
        triples = zip(scalars, inputs, self._region.returned, strict=False)
        return [converted(each, given.element, total.element) for each, given, total in triples]

    def narrowed(self, totals: Sequence[Scalar]) -> list[Scalar]:
        triples = zip(totals, self._region.returned, self._results, strict=True)
        return [converted(each, total.element, result.element) for each, total, result in triples]


def _widened(region: Block, wider: Mapping[str, str]) -> Block:
    twins: dict[Value, Value] = {}
    ops: list[Op] = []

    def defined(value: Value) -> Value:
        twins[value] = replace(value, element=wider.get(value.element, value.element))
        return twins[value]

    def used(value: Value) -> Value:
        if value not in twins:
            ops.append(Op("convert", [value], [defined(value)]))
        return twins[value]

    arguments = list(map(defined, region.arguments))
    for op in region.ops:
        if op.name == "constant":
            ops.append(op)
        else:
            operands = list(map(used, op.operands))
            ops.append(replace(op, operands=operands, results=list(map(defined, op.results))))
    return Block(arguments, ops, list(map(used, region.returned)))
