"""ATen's sorts, top-k and medians. NaN sorts last, and ties keep their order."""

from collections.abc import Sequence
from typing import Any

from meshdsl.frontends.pytorch.kernels.operands import AtenRule, Expected, broadcast_element
from meshdsl.frontends.pytorch.kernels.reductions import along, reducer
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import INT, kind
from meshdsl.tensor.elements import variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.creation import iota
from meshdsl.tensor.ops.movement import extract_slice, view
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import TORCH
from meshdsl.tensor.ops.reduction import reduce
from meshdsl.tensor.ops.sort import ascending, reversed_keys, sort


def _sort(result: Expected, x: Value, dim: int, descending: bool, places: Value | None = None) -> list[Value]:
    keys, inputs = ascending(x.dtype), [x, iota(x.shape, dim)] if result.needs_indices else [x]
    return sort(inputs, dim, reversed_keys(keys) if descending else keys, places)


def _top_k(result: Expected, x: Value, dim: int, largest: bool, *options: Any) -> Sequence[Value]:
    return [extract_slice(each, result.shape, [0] * len(x.shape)) for each in _sort(result, x, dim, largest)]


def _at(result: Expected, x: Value, dim: int, place: Number) -> Sequence[Value]:
    """One entry of each row. The place is an element of a tensor that keeps `dim`."""
    places = generate((*x.shape[:dim], 1, *x.shape[dim + 1 :]), INT, place.scalar)
    entries, at = _sort(result, x, dim, False, places), variables(len(result.shape))
    kept = len(result.shape) == len(x.shape)
    return entries if kept else [view(each, result.shape, [*at[:dim], 0, *at[dim:]]) for each in entries]


def _kth_value(result: Expected, x: Value, dim: int, k: int) -> Sequence[Value]:
    return _at(result, x, dim, Number.of(k - 1, INT, TORCH))


def _median(name: str, result: Expected, x: Value, dim: int, *options: Any) -> Sequence[Value]:
    """The lower of two. The `median` of a row with NaN is the first NaN."""
    length = Number.of(x.shape[dim], INT, TORCH)
    if kind(x.dtype) != "f":
        return _at(result, x, dim, _middle(length))
    is_number = generate(x.shape, INT, (1 - broadcast_element(x, x.shape).is_nan().to(INT)).scalar)
    (counts,) = reduce([is_number], reducer(lambda total, term: [total + term], (0, INT)), [dim], True)
    count = broadcast_element(counts, counts.shape)
    if name == "median":
        return _at(result, x, dim, where(count < length, count, _middle(length)))
    return _at(result, x, dim, _middle(where(count.eq(0), length, count)))


def _middle(count: Number) -> Number:
    return (count - 1).call("arith.shrsi", 1)


RULES: dict[str, AtenRule] = {
    "sort.default": along(_sort),
    "sort.stable": lambda result, x, stable, *rest: along(_sort)(result, x, *rest),
    "topk": lambda result, x, k, *rest: along(_top_k)(result, x, *rest),
    "kthvalue": lambda result, x, k, dim, keep: along(_kth_value)(result, x, dim, k),
    **{f"{name}.dim": along(_median, name) for name in ("median", "nanmedian")},
}
