"""Ops with a function on single elements that combines or compares: reductions, windows and sorts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from meshdsl.frontends.stablehlo.comparators import sort_keys
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.elementwise import dense_array
from meshdsl.frontends.stablehlo.hlo import HloBlock, HloOp, HloValue
from meshdsl.frontends.stablehlo.scalar_rules import POINTWISE
from meshdsl.scalar.expressions import Scalar, is_op
from meshdsl.support.element_types import DTYPES
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import kind
from meshdsl.tensor.elements import evaluated, read, variables
from meshdsl.tensor.ir import GenerateOp, Value
from meshdsl.tensor.ops import windows
from meshdsl.tensor.ops.creation import cast, element, read_as
from meshdsl.tensor.ops.merge_sort import merge_sort
from meshdsl.tensor.ops.movement import transpose
from meshdsl.tensor.ops.reduction import Reducer, Scalars, reduce, reduce_as_tree
from meshdsl.tensor.ops.scalars import compare_as, literal, negated
from meshdsl.tensor.ops.scan import scan, scan_in_blocks
from meshdsl.tensor.ops.search import MOST_COMPARISONS, is_in
from meshdsl.tensor.ops.sort import sort
from meshdsl.tensor.ops.windows import WindowDim

_BRANCHING = 32
"""The most terms that XLA combines one after another in a reduction."""
_SCAN_BLOCK = 16
"""XLA's, so that floats are combined in its order."""
_TO_SINGLE = {"f16": "f32", "bf16": "f32"}
_TO_DOUBLE = {"f16": "f64", "bf16": "f64", "f32": "f64", "complex<f32>": "complex<f64>"}
_ROUNDING = ("add", "subtract", "multiply", "divide")
_AT_ANY_WIDTH = {*POINTWISE, "constant", "broadcast_in_dim"} - {"bitcast_convert", "reduce_precision"}


def _rounds(region: HloBlock) -> bool:
    """Whether its errors add up, unlike those of a maximum or of integers."""
    return any(op.name in _ROUNDING and kind(op.result.dtype) in "fc" for op in region.ops)


def _is_real_sum(region: HloBlock) -> bool:
    """The lowering knows these, and keeps them accurate at any length."""
    match region.ops:
        case [HloOp(name="add") as op]:
            return kind(op.result.dtype) == "f" and set(op.operands) == set(region.arguments)
    return False


def _reducer(
    converter: Converter, region: HloBlock, starts: Sequence[Value], wider: Mapping[str, str]
) -> Reducer:
    """`wider` gives the accumulator for each narrow type, if the region rounds."""
    if _rounds(region) and all(op.name in _AT_ANY_WIDTH for op in region.ops):
        region = _widened(region, wider)
    dtypes = [each.dtype for each in region.returned]
    firsts = [read_as(start, (), dtype) for start, dtype in zip(starts, dtypes, strict=True)]
    return Reducer(lambda totals, terms: converter.apply(region, *totals, *terms), firsts, dtypes)


def _widened(region: HloBlock, wider: Mapping[str, str]) -> HloBlock:
    copies: dict[HloValue, HloValue] = {}
    ops: list[HloOp] = []

    def defined(value: HloValue) -> HloValue:
        copies[value] = replace(value, element=wider.get(value.element, value.element))
        return copies[value]

    def used(value: HloValue) -> HloValue:
        if value not in copies:
            ops.append(HloOp("convert", [value], [defined(value)]))
        return copies[value]

    arguments = list(map(defined, region.arguments))
    for op in region.ops:
        if op.name == "constant":
            ops.append(op)
        else:
            operands = list(map(used, op.operands))
            ops.append(replace(op, operands=operands, results=list(map(defined, op.results))))
    return HloBlock(arguments, ops, list(map(used, region.returned)))


def _reduce_last(
    converter: Converter, op: HloOp, inputs: Sequence[Value], starts: Sequence[Value]
) -> list[Value]:
    """Over the dimensions after the result's. Long chains of roundings are made in f64, or else as a tree."""
    region, rank = op.regions[0], len(op.result.shape)
    is_long = _rounds(region) and not _is_real_sum(region) and math.prod(inputs[0].shape[rank:]) > _BRANCHING
    reducer = _reducer(converter, region, starts, _TO_DOUBLE if is_long else _TO_SINGLE)
    if is_long and op.name == "reduce" and any("f64" in each.element for each in op.results):
        totals = reduce_as_tree(inputs, reducer, rank, _BRANCHING)
    else:
        totals = reduce(inputs, reducer, range(rank, len(inputs[0].shape)))
    return [cast(total, result.dtype) for total, result in zip(totals, op.results, strict=True)]


def _reduce(converter: Converter, op: HloOp, *operands: Value) -> list[Value]:
    inputs, starts = operands[: len(op.results)], operands[len(op.results) :]
    order = sorted(range(len(inputs[0].shape)), key=op["dimensions"].__contains__)
    if len(inputs) == 1 and list(op["dimensions"]) == [1] and (found := _membership(op.regions[0], *inputs)):
        inputs = (found,)
    return _reduce_last(converter, op, [transpose(each, order) for each in inputs], starts)


def _membership(region: HloBlock, pairs: Value) -> Value | None:
    """`jnp.isin` compares all pairs. This gives the one column that its reduction comes to."""
    if not (isinstance(pairs, GenerateOp) and len(pairs.shape) == 2 and len(region.ops) == 1):
        return None
    if not is_op(test := pairs.expression, "arith.cmpi", "arith.cmpf") or pairs.shape[1] <= MOST_COMPARISONS:
        return None
    (row, column), (left, right), (op,) = variables(2), test.operands, region.ops
    dtype, relation = DTYPES[left.type], {"or": "eq", "and": "ne"}.get(op.name)
    if not relation or set(op.operands) != set(region.arguments) or region.returned != op.results:
        return None
    if test is not compare_as(relation, dtype, left, right) or column in left.leaves or row in right.leaves:
        return None
    entries = generate(pairs.shape[1:], dtype, evaluated(right, [row, row]))
    found = read(is_in(generate(pairs.shape[:1], dtype, left), entries), [row])
    return generate((pairs.shape[0], 1), pairs.dtype, found if relation == "eq" else negated(found))


def window_of(op: HloOp, sizes: Sequence[int], dilations: str, input_dilations: str) -> list[WindowDim]:
    """The last two are the names of attributes."""
    names, count = ("window_strides", dilations, input_dilations), len(sizes)
    strides, *gaps = (op.attributes.get(name, [1] * count) for name in names)
    padding = np.broadcast_to(
        dense_array(op["padding"]) if "padding" in op.attributes and count else 0, (count, 2)
    )
    return list(map(WindowDim, sizes, strides, padding.tolist(), *gaps))


def _pooling_window(op: HloOp) -> list[WindowDim]:
    sizes = op.attributes.get("window_dimensions", [1] * len(op.result.shape))
    return window_of(op, sizes, "window_dilations", "base_dilations")


def _reduce_window(converter: Converter, op: HloOp, *operands: Value) -> list[Value]:
    inputs, starts, window = operands[: len(op.results)], operands[len(op.results) :], _pooling_window(op)
    wide = [dim for dim, each in enumerate(window) if each.size > 1 or any(each.padding)]
    if len(wide) == 1 and all(each.stride == each.dilation == each.input_dilation == 1 for each in window):
        length, (size, _, padding, *_) = inputs[0].shape[wide[0]], window[wide[0]]
        if size == length and sorted(padding) == [0, length - 1]:
            return _scan(converter, op, inputs, starts, wide[0], reverse=padding[0] == 0)
    pairs = zip(inputs, starts, strict=True)
    views = [windows.sliding_windows(x, _filler(op, start), op.result.shape, window) for x, start in pairs]
    return _reduce_last(converter, op, views, starts)


def _filler(op: HloOp, start: Value) -> Scalar:
    """XLA skips the padding, which shows if a sum or a product doesn't start from its identity."""
    match op.regions[0].ops:
        case [HloOp(name="add" | "multiply" as name)]:
            return literal(name == "multiply", start.dtype)
    return element(start)


def _scan(
    converter: Converter, op: HloOp, inputs: Sequence[Value], starts: Sequence[Value], dim: int, reverse: bool
) -> list[Value]:
    """JAX writes `cumsum` and its like as windows that are as long as their dimension."""
    # One block rounds as in XLA. Its order from the back is no recurrence, so a wider type makes up for it.
    wider = _TO_DOUBLE if reverse else _TO_SINGLE if op.result.shape[dim] > _SCAN_BLOCK else {}
    reducer, dtypes = _reducer(converter, op.regions[0], starts, wider), [each.dtype for each in op.results]
    if _rounds(op.regions[0]) and not (reverse and list(reducer.dtypes) != dtypes):
        return scan_in_blocks(inputs, reducer, dim, dtypes, reverse, _SCAN_BLOCK)
    return scan(inputs, reducer, dim, dtypes, reverse)


def _select_and_scatter(converter: Converter, op: HloOp, image: Value, source: Value, start: Value) -> Value:
    def prefers(best: Scalar, other: Scalar) -> Scalar:
        return converter.apply(op.regions[0], best, other)[0]

    reducer = _reducer(converter, op.regions[1], [start], _TO_SINGLE)
    return cast(
        windows.select_and_scatter(image, source, _pooling_window(op), prefers, reducer), op.result.dtype
    )


def _sort(converter: Converter, op: HloOp, *inputs: Value) -> list[Value]:
    def precedes(first: Scalars, second: Scalars) -> Scalar:
        pairs = zip(first, second, strict=True)
        return converter.apply(op.regions[0], *(each for pair in pairs for each in pair))[0]

    dim, keys = op.attributes.get("dimension", -1) % len(op.result.shape), sort_keys(op.regions[0])
    return sort(inputs, dim, keys) if keys else merge_sort(inputs, dim, precedes)


HANDLERS: dict[str, Handler] = {
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "select_and_scatter": _select_and_scatter,
    "sort": _sort,
}
