"""Reductions over dimensions."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select
from meshdsl.tensor import builder
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import INT, DType, kind
from meshdsl.tensor.elements import variable, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.creation import cast, element, iota, read_as
from meshdsl.tensor.ops.policy import XLA, Policy
from meshdsl.tensor.ops.scalars import compare_floats, every, identity, literal

Scalars = Sequence[Scalar]


@dataclass(frozen=True)
class Reducer:
    """How a reduction or a scan combines elements. It has one accumulator for each input."""

    combine: Callable[[Scalars, Scalars], Scalars]
    """From the totals so far and an element of each input, to the next totals."""
    starts: Scalars
    dtypes: Sequence[DType]
    """Those of the accumulators, which the inputs are converted to."""
    policy: Policy = XLA
    """How a scan rounds its totals to the types of its results."""

    def terms(self, inputs: Sequence[Value], indices: Sequence[Scalar | int]) -> list[Scalar]:
        return [read_as(each, indices, dtype) for each, dtype in zip(inputs, self.dtypes, strict=True)]

    def tensors(self, shape: Sequence[int], elements: Scalars) -> list[Value]:
        return [generate(shape, *pair) for pair in zip(self.dtypes, elements, strict=True)]


def reduce(
    inputs: Sequence[Value], reducer: Reducer, dims: Collection[int], keepdims: bool = False
) -> list[Value]:
    """The totals over `dims`, in the accumulators' types. The loops are the inputs' dimensions."""
    extents = inputs[0].shape
    kept = [dim for dim in range(len(extents)) if keepdims or dim not in dims]
    shape = [1 if dim in dims else extents[dim] for dim in kept]
    if all(extents[dim] == 1 for dim in dims):
        at = dict(zip(kept, variables(len(kept)), strict=True))
        terms = reducer.terms(inputs, [at.get(dim, 0) for dim in range(len(extents))])
        return reducer.tensors(shape, reducer.combine(reducer.starts, terms))
    terms, starts = reducer.terms(inputs, variables(len(extents))), reducer.tensors(shape, reducer.starts)
    indices = [constant(0) if dim in dims else variable(dim) for dim in kept]
    return builder.scatter(
        starts, extents, indices, lambda *so_far: reducer.combine(so_far, terms), fusible=True
    )


def reduce_as_tree(inputs: Sequence[Value], reducer: Reducer, rank: int, branching: int) -> list[Value]:
    """Reduces all but the first `rank` dimensions, with no chain of more than `branching` roundings."""
    while math.prod(inputs[0].shape[rank:]) > branching:
        *others, length = inputs[0].shape
        if length > branching:
            *at, block, place = variables(len(others) + 2)
            index = block * branching + place
            terms = reducer.terms(inputs, [*at, binary("arith.minsi", index, length - 1)])
            padded = [
                select(compare("slt", index, length), *x) for x in zip(terms, reducer.starts, strict=True)
            ]
            inputs = reducer.tensors([*others, -(-length // branching), branching], padded)
        inputs = reduce(inputs, reducer, [len(inputs[0].shape) - 1])
    return reduce(inputs, reducer, range(rank, len(inputs[0].shape)))


def arg_extremum(source: Value, dim: int, name: str, keepdims: bool = False) -> tuple[Value, Value]:
    """Where the `maximum` or `minimum` along `dim` first occurs, and its value. The first NaN wins."""
    dtype, relation = source.dtype, "gt" if name == "maximum" else "lt"
    if kind(dtype) in "bu":  # The planner splits only signed comparisons.
        offset = np.iinfo(INT).min if dtype.itemsize == 8 else 0

        def flipped(value: Value, to: DType) -> Value:
            return (
                generate(value.shape, to, binary("arith.xori", element(value), offset))
                if offset
                else cast(value, to)
            )

        position, best = arg_extremum(flipped(source, INT), dim, name, keepdims)
        return position, flipped(best, dtype)

    def combine(totals: Scalars, terms: Scalars) -> Scalars:
        best, term = totals[1], terms[1]
        if kind(dtype) == "f":
            wins = every([compare_floats(f"u{relation}", term, best), compare_floats("oeq", best, best)])
        else:
            wins = compare(f"s{relation}", term, best)
        return [select(wins, *pair) for pair in zip(terms, totals, strict=True)]

    reducer = Reducer(combine, [literal(0, INT), literal(identity(name, dtype), dtype)], [INT, dtype])
    position, best = reduce([iota(source.shape, dim), source], reducer, [dim], keepdims)
    best.label = "extremum"
    return position, best
