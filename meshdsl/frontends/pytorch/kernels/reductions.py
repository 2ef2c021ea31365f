"""Reductions over dimensions. A NaN is both the largest and the least."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mlir import ir

from meshdsl.frontends.pytorch.kernels.building import KernelBuilder, Operand, Rule, Subscripts
from meshdsl.frontends.pytorch.kernels.numbers import Number, from_index, neutral, where, widened
from meshdsl.frontends.stablehlo.numbers import kind
from meshdsl.scalar.expressions import constant

Dims = int | Sequence[int] | None


def _chosen(x: Operand, dim: Dims) -> set[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return {each % x.rank for each in given} if x.rank else set()


def _reduced(
    builder: KernelBuilder, x: Operand, dim: Dims, starts: Sequence[Number], step: Callable[..., list[Number]]
) -> list[ir.Value]:
    chosen = _chosen(x, dim)
    written: Subscripts = [None if at in chosen else at for at in range(x.rank)]
    if len(builder.shape) < x.rank:
        written = [at for at in written if at is not None]
    totals = [builder.operand(builder.filled(builder.shape, each), each.element) for each in starts]
    return builder.generic(x.rank, [(x, range(x.rank))], totals, written, step)


def _totals(builder: KernelBuilder, x: Operand, dim: Dims, combiner: str, wide: str) -> ir.Value:
    def step(term: Number, total: Number) -> list[Number]:
        return [term.to(builder.element).to(wide).combine(combiner, total)]

    return _reduced(builder, x, dim, [neutral(combiner, wide)], step)[0]


def _fold(combiner: str, builder: KernelBuilder, x: Operand, dim: Dims = None, *options: Any) -> ir.Value:
    wide = widened(builder.element) if combiner in ("add", "mul") else builder.element
    return builder.narrowed(_totals(builder, x, dim, combiner, wide), wide)


def _mean(builder: KernelBuilder, x: Operand, dim: Dims = None, *options: Any) -> ir.Value:
    wide, count = widened(builder.element), math.prod(x.shape[at] for at in _chosen(x, dim))
    totals = builder.operand(_totals(builder, x, dim, "add", wide), wide)
    return builder.mapped([totals], lambda total: total / count)


def _truth(combiner: str, builder: KernelBuilder, x: Operand, dim: Dims = None, *options: Any) -> ir.Value:
    if dim == []:
        return builder.mapped([x], lambda each: each.to("i1"))
    starts = [neutral(combiner, "i1")]
    [found] = _reduced(builder, x, dim, starts, lambda term, total: [term.to("i1").combine(combiner, total)])
    return builder.narrowed(found, "i1")


def _search(combiner: str, builder: KernelBuilder, x: Operand, dim: int) -> tuple[ir.Value, str, ir.Value]:
    """The extrema, their type, and where each first occurs."""
    # Only a search that compares with signs can be split.
    wide = "i64" if kind(x.element) in "ub" and x.element != "ui64" else x.element

    def step(term: Number, best: Number, place: Number) -> list[Number]:
        term, here = term.to(wide), builder.loop_index(dim % x.rank) if x.rank else constant(0)
        wins = term.compare("gt" if combiner == "max" else "lt", best)
        if term.is_float:
            wins |= term.compare("ne", term) & best.compare("eq", best)
        return [where(wins, term, best), where(wins, from_index(here), place)]

    values, places = _reduced(builder, x, dim, [neutral(combiner, wide), Number.of(0, "i64")], step)
    return values, wide, places


def _extremum(combiner: str, builder: KernelBuilder, x: Operand, dim: int, keep: bool) -> list[ir.Value]:
    if not builder.results[1].is_used:
        return [_fold(combiner, builder, x, dim)]
    values, wide, places = _search(combiner, builder, x, dim)
    return [builder.narrowed(values, wide), places]


def _place(combiner: str, builder: KernelBuilder, x: Operand, dim: int, keep: bool) -> ir.Value:
    return _search(combiner, builder, x, dim)[2]


RULES: dict[str, Rule] = {
    "sum.dim_IntList": partial(_fold, "add"),
    "prod.default": lambda builder, x, dtype: _fold("mul", builder, x),
    "prod.dim_int": partial(_fold, "mul"),
    "mean.default": lambda builder, x, dtype: _mean(builder, x),
    "mean.dim": _mean,
    "any": partial(_truth, "max"),
    "all": partial(_truth, "min"),
    **{f"a{name}": partial(_fold, name) for name in ("max", "min")},
    **{f"{name}.default": partial(_fold, name) for name in ("max", "min")},
    **{f"{name}.dim": partial(_extremum, name) for name in ("max", "min")},
    **{f"arg{name}": partial(_place, name) for name in ("max", "min")},
}
