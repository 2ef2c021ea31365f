"""Inclusive prefix scans along one dimension, such as `cumsum`. Every dimension can be split.

`graph/analysis/scans.py` recognises their loops, and `spmd/phases/scans.py` splits them.
"""

from collections.abc import Callable, Sequence

from meshdsl.graph.analysis.reductions import combiner_of
from meshdsl.graph.analysis.scans import scan_term
from meshdsl.scalar.expressions import Scalar, binary, compare, constant, select
from meshdsl.tensor.builder import results_like
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.imperative import imperative
from meshdsl.tensor.ir import EmptyOp, UpdateOp, Value
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.creation import cast
from meshdsl.tensor.ops.reduction import Reducer, Scalars

Combine = Callable[[Scalars, Scalars], Scalars]


def associative(combine: Combine) -> Combine:
    """The same function, which declares that it is associative unless that is plain to see."""

    def declared(totals: Scalars, terms: Scalars) -> Scalars:
        plain = combine(totals, terms)
        if all(map(combiner_of, plain, totals)) or any(each.type.startswith("complex") for each in terms):
            return plain
        return combine(totals, [scan_term(each, position) for position, each in enumerate(terms)])

    return declared


def scan_in_place(sources: Sequence[Value], dim: int, combine: Combine) -> Sequence[Value]:
    """Begins with the first elements, and keeps the totals in the results. Its loops are in memory order."""
    if not sources[0].size or sources[0].shape[dim] == 1:
        return sources
    results, before = results_like(sources), variables(len(sources[0].shape))
    at = (*before[:dim], before[dim] + 1, *before[dim + 1 :])
    extents = tuple(size - (each == dim) for each, size in enumerate(sources[0].shape))
    UpdateOp(results, sources, extents, at, combine(*([read(x, y) for x in results] for y in (before, at))))
    return results


def scan(
    inputs: Sequence[Value], reducer: Reducer, dim: int, dtypes: Sequence[DType], reverse: bool = False
) -> list[Value]:
    """The running totals of each row, as `dtypes`. The reducer must be associative."""
    shape, count = inputs[0].shape, len(inputs)
    starts = reducer.tensors(shape[:dim] + shape[dim + 1 :] or (1,), reducer.starts)
    with imperative([*starts, *(EmptyOp(shape, x) for x in dtypes)]) as nest, nest.loops(shape) as steps:
        row = [*steps[:dim], *steps[dim + 1 :]] or [constant(0)]
        at = _with(steps, dim, constant(shape[dim] - 1) - steps[dim]) if reverse else steps
        so_far = [nest.load(each, row) for each in nest.buffers[:count]]
        totals = associative(reducer.combine)(so_far, reducer.terms(inputs, at))
        for buffer, total in zip(nest.buffers, totals, strict=False):
            nest.store(buffer, row, total)
        for buffer, total, own, to in zip(nest.buffers[count:], totals, reducer.dtypes, dtypes, strict=True):
            nest.store(buffer, at, converted(total, own, to, reducer.policy))
    return list(nest.results[count:])


def scan_in_blocks(
    inputs: Sequence[Value], reducer: Reducer, dim: int, dtypes: Sequence[DType], reverse: bool, block: int
) -> list[Value]:
    """Scans each block, and then the blocks' totals in the same way, so no chain of roundings is long."""
    shape, length = inputs[0].shape, inputs[0].shape[dim]
    if length <= block:
        return scan(inputs, reducer, dim, dtypes, reverse)

    def in_order(index: Scalar) -> Scalar:
        return constant(length - 1) - index if reverse else index

    blocks, at = -(-length // block), variables(len(shape))
    *outer, place = variables(len(shape) + 1)
    index = binary("arith.minsi", outer[dim] * block + place, length - 1)
    terms = reducer.terms(inputs, _with(outer, dim, in_order(index)))
    rows = reducer.tensors([*shape[:dim], blocks, *shape[dim + 1 :], block], terms)
    rows = scan(rows, reducer, len(shape), reducer.dtypes)
    totals = reducer.tensors(
        [*shape[:dim], blocks - 1, *shape[dim + 1 :]], [read(each, [*at, block - 1]) for each in rows]
    )
    totals = scan_in_blocks(totals, reducer, dim, reducer.dtypes, False, block)
    number, place = in_order(at[dim]) // block, in_order(at[dim]) % block
    own = [read(each, [*_with(at, dim, number), place]) for each in rows]
    before = [read(each, _with(at, dim, binary("arith.maxsi", number - 1, 0))) for each in totals]
    pairs = zip(own, reducer.combine(before, own), strict=True)
    results = [select(compare("eq", number, 0), *pair) for pair in pairs]
    return list(map(cast, reducer.tensors(shape, results), dtypes))


def _with(indices: Sequence[Scalar], dim: int, index: Scalar) -> list[Scalar]:
    return [*indices[:dim], index, *indices[dim + 1 :]]
