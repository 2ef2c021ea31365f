"""Reductions: over dimensions and over windows, and the gradient of pooling."""

import math
from collections.abc import Sequence

import numpy as np

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.elementwise import array
from meshdsl.frontends.stablehlo.movement import padded
from meshdsl.frontends.stablehlo.numbers import call, clamped, every, negated, number, within
from meshdsl.frontends.stablehlo.ops import Op, Shape
from meshdsl.frontends.stablehlo.reducers import TO_DOUBLE, TO_SINGLE, Reducer, is_real_sum, rounds
from meshdsl.frontends.stablehlo.scans import scanned
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.graph.building.views import flatten
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select

_BRANCHING = 32
"""The most terms that XLA combines one after another in a reduction."""


def steps(op: Op, name: str, count: int) -> list[int]:
    return list(op.attributes.get(name, [1] * count))


def edges(op: Op, count: int) -> list[tuple[int, int]]:
    given = array(op["padding"]) if "padding" in op.attributes and count else 0
    return [(low, high) for low, high in np.broadcast_to(given, (count, 2)).tolist()]


def _taps(window: Sequence[int], first: int) -> tuple[list[int], list[Scalar]]:
    """The loops over a window, which leave out its dimensions of size 1, and the position in it."""
    extents = [size for size in window if size != 1]
    loops = iter(dims(len(extents), first))
    return extents, [constant(0) if size == 1 else next(loops) for size in window]


def _folded(
    converter: Converter, op: Op, extents: list[int], terms: list[Scalar], starts: Sequence[Tensor]
) -> list[Tensor]:
    """Long chains of roundings are made in f64, and as a tree where there is no wider type."""
    region, shape = op.regions[0], op.result.shape
    is_long = rounds(region) and not is_real_sum(region) and math.prod(extents) > _BRANCHING
    reducer = Reducer(converter, region, TO_DOUBLE if is_long else TO_SINGLE)
    firsts = reducer.widened([start.expression for start in starts], op.operands)
    terms = reducer.widened(terms, op.operands)
    if is_long and op.name == "reduce" and any("f64" in each.element for each in op.results):
        while math.prod(extents) > _BRANCHING:
            partial = _tree_level(converter, reducer, (*shape, *extents), terms, firsts)
            extents, terms = list(partial[0].shape[len(shape) :]), [each.expression for each in partial]
    if extents:
        stored = converter.reduced(shape, extents, firsts, lambda so_far: reducer(so_far, terms))
        totals = [each.expression for each in stored]
    else:
        totals = reducer(firsts, terms)
    return [Tensor(shape, each) for each in reducer.narrowed(totals)]


def _tree_level(
    converter: Converter, reducer: Reducer, shape: Shape, terms: list[Scalar], firsts: list[Scalar]
) -> list[Tensor]:
    """The totals along the last dimension, or of its blocks if it is long."""
    *others, length = shape
    if length <= _BRANCHING:
        return converter.reduced(others, [length], firsts, lambda so_far: reducer(so_far, terms))
    *at, block, place = dims(len(shape) + 1)
    index = block * _BRANCHING + place
    own = [
        select(
            compare("slt", index, length),
            Tensor(shape, term).at([*at, binary("arith.minsi", index, length - 1)]),
            first,
        )
        for term, first in zip(terms, firsts, strict=True)
    ]
    blocks = [*others, -(-length // _BRANCHING)]
    return converter.reduced(blocks, [_BRANCHING], firsts, lambda so_far: reducer(so_far, own))


def _reduce(converter: Converter, op: Op, *operands: Tensor) -> list[Tensor]:
    inputs, starts = operands[: len(op.results)], operands[len(op.results) :]
    chosen, rank = sorted(op["dimensions"]), len(op.result.shape)
    extents, taps = _taps([inputs[0].shape[dim] for dim in chosen], rank)
    kept = iter(dims(rank))
    at = [taps[chosen.index(dim)] if dim in chosen else next(kept) for dim in range(inputs[0].rank)]
    return _folded(converter, op, extents, [each.at(at) for each in inputs], starts)


def _reduce_window(converter: Converter, op: Op, *operands: Tensor) -> list[Tensor]:
    inputs, starts = operands[: len(op.results)], operands[len(op.results) :]
    shape, rank, window = inputs[0].shape, inputs[0].rank, op["window_dimensions"]
    strides, gaps, dilations = (
        steps(op, name, rank) for name in ("window_strides", "base_dilations", "window_dilations")
    )
    margins = edges(op, rank)
    wide = [dim for dim in range(rank) if window[dim] > 1 or any(margins[dim])]
    if len(wide) == 1 and {*strides, *gaps, *dilations} == {1}:
        (dim,) = wide
        if window[dim] == shape[dim] and sorted(margins[dim]) == [0, shape[dim] - 1]:
            return scanned(converter, op, inputs, starts, dim, backwards=margins[dim][0] == 0)
    extents, taps = _taps(window, rank)
    at = [i * strides[dim] + taps[dim] * dilations[dim] for dim, i in enumerate(dims(rank))]
    terms = [
        padded(converter, each, _filler(op, start.expression), margins, gaps).at(at)
        for each, start in zip(inputs, starts, strict=True)
    ]
    return _folded(converter, op, extents, terms, starts)


def _filler(op: Op, start: Scalar) -> Scalar:
    """XLA skips the padding, which shows if a sum or a product doesn't start from its neutral element."""
    match op.regions[0].ops:
        case [Op(name="add" | "multiply" as name)]:
            return number(name == "multiply", start.type)
    return start


def _select_and_scatter(converter: Converter, op: Op, image: Tensor, source: Tensor, start: Tensor) -> Tensor:
    """Each element collects from the windows that chose it, so that no two iterations write the same."""
    rank = image.rank
    window, strides = steps(op, "window_dimensions", rank), steps(op, "window_strides", rank)
    margins, choices = edges(op, rank), _choices(converter, op, image, source)
    extents, behind = _taps([-(-size // stride) for size, stride in zip(window, strides, strict=True)], rank)
    owners, taps, conditions = [], [], []
    for dim, index in enumerate(dims(rank)):
        position, last = index + margins[dim][0], source.shape[dim] - 1
        owner = position // strides[dim] - behind[dim]
        taps.append(position - owner * strides[dim])
        is_plain = (
            window[dim] == strides[dim] and margins[dim] == (0, 0) and image.shape[dim] % strides[dim] == 0
        )
        owners.append(owner if is_plain else clamped(owner, last))
        conditions += [] if is_plain else [within(owner, last), compare("slt", taps[-1], window[dim])]
    is_chosen = every([*conditions, compare("eq", choices.at(owners), _number_of(taps, window))])

    reducer = Reducer(converter, op.regions[1], TO_SINGLE)
    first, term = (reducer.widened([each], op.operands[1:]) for each in (start.expression, source.at(owners)))

    def collect(totals: list[Scalar]) -> list[Scalar]:
        return [select(is_chosen, *reducer(totals, term), *totals)]

    if extents:
        totals = [converter.reduced(image.shape, extents, first, collect)[0].expression]
    else:
        totals = collect(first)
    return Tensor(image.shape, *reducer.narrowed(totals))


def _number_of(taps: Sequence[Scalar], window: Sequence[int]) -> Scalar:
    return call("arith.index_cast", flatten(taps, list(map(constant, window))), type="i32")


def _choices(converter: Converter, op: Op, image: Tensor, source: Tensor) -> Tensor:
    """For each window, the number of the element that it selects."""
    rank, zero = image.rank, number(0, image.element)
    window, strides = steps(op, "window_dimensions", rank), steps(op, "window_strides", rank)
    margins, (extents, taps) = edges(op, rank), _taps(window, rank)
    at = [index * stride + tap for index, stride, tap in zip(dims(rank), strides, taps, strict=True)]
    value = padded(converter, image, zero, margins, [1] * rank).at(at)
    is_real = every(
        within(at[dim] - margins[dim][0], image.shape[dim] - 1) for dim in range(rank) if any(margins[dim])
    )

    def step(totals: list[Scalar]) -> list[Scalar]:
        best, choice = totals
        stays = every([compare("sge", choice, 0), *converter.applied(op.regions[0], best, value)])
        wins = every([is_real, negated(stays)])
        return [select(wins, value, best), select(wins, _number_of(taps, window), choice)]

    return converter.reduced(source.shape, extents, [zero, constant(-1, "i32")], step)[1]


HANDLERS: dict[str, Handler] = {
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "select_and_scatter": _select_and_scatter,
}
