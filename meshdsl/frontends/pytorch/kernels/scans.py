"""Running totals and sorts along one dimension. The others can be split among ranks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mlir import ir

from meshdsl.frontends.pytorch.kernels.building import KernelBuilder, Operand, Rule
from meshdsl.frontends.pytorch.kernels.numbers import Number, from_index, neutral, where
from meshdsl.frontends.pytorch.kernels.pointwise import log_add_exp
from meshdsl.frontends.stablehlo.numbers import kind
from meshdsl.frontends.stablehlo.sorting import merge_sort
from meshdsl.frontends.stablehlo.tensors import Tensor, dims, signless
from meshdsl.scalar.expressions import Scalar


def _scanned(
    builder: KernelBuilder, x: Operand, dim: int, starts: Sequence[Number], step: Callable[..., list[Number]]
) -> list[ir.Value]:
    """`step` takes an element, its position and the totals. Each result holds one total's values."""
    dim %= max(x.rank, 1)
    results = [builder.allocate(x.shape, signless(each.element)) for each in builder.results]
    with builder.loops(x.shape[:dim] + x.shape[dim + 1 :]) as others:
        totals = [builder.allocate((), signless(start.element)) for start in starts]
        for total, start in zip(totals, starts, strict=True):
            builder.store(total, (), start.scalar)
        with builder.loop(0, x.shape[dim] if x.rank else 1) as position:
            at = [*others[:dim], position, *others[dim:]][: x.rank]
            so_far = [Number(builder.load(a, ()), b.element) for a, b in zip(totals, starts, strict=True)]
            values = step(x.exactly_at(at), from_index(position), *so_far)
            for total, result, value, wanted in zip(totals, results, values, builder.results, strict=True):
                builder.store(total, (), value.scalar)
                builder.store(result, at, value.to(wanted.element).scalar)
    return [builder.value(builder.contents(each)) for each in results]


def _running(combiner: str, builder: KernelBuilder, x: Operand, dim: int, dtype: Any = None) -> ir.Value:
    """Floats of any width accumulate in f64."""
    wide = "f64" if kind(builder.element) == "f" else builder.element

    def step(term: Number, position: Number, total: Number) -> list[Number]:
        term = term.to(builder.element).to(wide)
        return [log_add_exp(total, term) if combiner == "log" else total.combine(combiner, term)]

    return _scanned(builder, x, dim, [neutral("max" if combiner == "log" else combiner, wide)], step)[0]


def _running_extremum(combiner: str, builder: KernelBuilder, x: Operand, dim: int) -> list[ir.Value]:
    """The last of equals wins."""

    def step(term: Number, position: Number, best: Number, place: Number) -> list[Number]:
        wins = term.is_nan() | term.compare("ge" if combiner == "max" else "le", best)
        return [where(wins, term, best), where(wins, position, place)]

    return _scanned(builder, x, dim, [neutral(combiner, x.element), Number.of(0, "i64")], step)


def _sort(builder: KernelBuilder, x: Operand, dim: int, descending: bool) -> list[ir.Value]:
    """It is stable, and NaN is the largest."""
    if not x.rank:
        return [x.value, builder.filled((), Number.of(0, "i64"))]

    def precedes(first: list[Scalar], second: list[Scalar]) -> Scalar:
        low, high = (
            Number(each[0], x.element) for each in ((second, first) if descending else (first, second))
        )
        return ((low < high) | (high.is_nan() & ~low.is_nan())).scalar

    places = [Tensor(x.shape, from_index(dims(x.rank)[dim]).scalar)] * builder.results[1].is_used
    return list(map(builder.value, merge_sort(builder, [x.tensor, *places], dim % x.rank, precedes)))


RULES: dict[str, Rule] = {
    "cumsum": partial(_running, "add"),
    "cumprod": partial(_running, "mul"),
    "logcumsumexp": partial(_running, "log"),
    "cummax": partial(_running_extremum, "max"),
    "cummin": partial(_running_extremum, "min"),
    "sort.default": _sort,
    "sort.stable": lambda builder, x, stable, dim, descending: _sort(builder, x, dim, descending),
}
