"""Make a top-k or order statistics of a sort whose readers need few places, as in `np.argsort(x)[:5]`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from meshdsl.graph.building.views import flatten, unflatten
from meshdsl.graph.routines.sort import Sort
from meshdsl.scalar.expressions import Scalar, Symbol, constant
from meshdsl.scalar.ranges import value_range
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dead_code import eliminate_dead_code
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.elements import (
    as_read,
    evaluated,
    read,
    reads,
    reads_arrays,
    rewritten,
    tensors_in,
    variable,
    variables,
)
from meshdsl.tensor.ir import (
    GenerateOp,
    Indices,
    Op,
    RoutineOp,
    ScalarOp,
    Shape,
    TensorBuilder,
    TensorFunction,
    UpdateOp,
    Value,
    building,
)
from meshdsl.tensor.ops.movement import concatenate
from meshdsl.tensor.ops.scalars import from_index
from meshdsl.tensor.ops.sort import order_statistics, top_k
from meshdsl.tensor.sizes import capacities
from meshdsl.tensor.traversal import expressions, lengths, map_expressions, operands, results, walk

_LARGEST_SHARE = 1 / 16
"""Of a row. All ranks get all that is found."""
_MOST_PLACES = 16
"""Each has a search of its own."""


class _Read(NamedTuple):
    """Of any of a sort's results."""

    op: Op
    indices: Indices

    @property
    def extents(self) -> Shape:
        return self.op.extents if isinstance(self.op, UpdateOp) else results(self.op)[0].shape

    @property
    def places(self) -> range | None:
        """A range that has all that it reads of a row, if one is known."""
        loops = [Symbol("index", "at", range(each)) for each in capacities(self.extents)]
        return None if reads_arrays(self.indices[-1]) else value_range(evaluated(self.indices[-1], loops))


def narrow_sorts(function: TensorFunction) -> TensorFunction:
    for op in list(walk(function.body)):
        if isinstance(op, RoutineOp) and isinstance(routine := op.call.routine, Sort):
            found = _reads(function, op)
            if found and (_to_top_k(op, routine, found) or _to_order_statistics(op, routine, found)):
                eliminate_dead_code(function)
    return function


def _reads(function: TensorFunction, sort: RoutineOp) -> list[_Read]:
    """Empty if a result has any other use, or is a subscript of one."""
    ops, own = list(walk(function.body)), set[Value](sort.results)
    whole = {*function.live_out, *(x for op in ops for x in (*operands(op), *tensors_in(lengths(op))))}
    readers = [op for op in ops if not own.isdisjoint(tensors_in(expressions(op)))]
    if not own.isdisjoint(whole) or not all(
        isinstance(op, GenerateOp | UpdateOp | ScalarOp) for op in readers
    ):
        return []
    found = (
        _Read(op, indices) for op in readers for value, indices in reads(expressions(op)) if value in own
    )
    distinct = list(dict.fromkeys(found))
    return [] if own & tensors_in(index for each in distinct for index in each.indices) else distinct


def _to_top_k(sort: RoutineOp, routine: Sort, found: Sequence[_Read]) -> bool:
    length = sort.results[0].shape[-1]
    ranges = [each.places or range(length) for each in found]
    first, end = min(each.start for each in ranges), max(each.stop for each in ranges)
    k, from_end = min((end, False), (length - first, True))
    if first < 0 or end > length or k > _LARGEST_SHARE * length:
        return False
    places = {x: constant(length - 1) - x.indices[-1] if from_end else x.indices[-1] for x in found}
    _replace(sort, sort, lambda: top_k(sort.inputs, routine.keys, k, from_end), places)
    return True


def _to_order_statistics(sort: RoutineOp, routine: Sort, found: Sequence[_Read]) -> bool:
    """The places may be data, if they are all there before the first read."""
    *rows, length = sort.results[0].shape
    first = found[0].op
    if any(x.op.block is not sort.block or lengths(x.op) or getattr(x.op, "guard", None) for x in found):
        return False
    later = {x for op in sort.block.ops[sort.block.ops.index(first) :] for x in results(op)}
    parts = [_places_by_row(each, rows) for each in found]
    *starts, count = accumulate((each.size for each in parts), initial=0)
    if count > min(_MOST_PLACES, _LARGEST_SHARE * length) or later & tensors_in(x.place for x in parts):
        return False

    def build() -> list[Value]:
        wanted = [generate((*rows, each.size), INT, from_index(each.place)) for each in parts]
        return order_statistics(sort.inputs, routine.keys, concatenate(wanted, len(rows)))

    _replace(
        sort, first, build, {x: y.number + start for x, y, start in zip(found, parts, starts, strict=True)}
    )
    return True


class _PlacesByRow(NamedTuple):
    size: int
    """How many a read takes of each row."""
    place: Scalar
    """Of a row's indices, and then of a number below the size."""
    number: Scalar
    """That number, of the reader's loops."""


def _places_by_row(found: _Read, rows: Sequence[int]) -> _PlacesByRow:
    (*row, place), extents = (
        found.indices,
        dict(zip(variables(len(found.extents)), found.extents, strict=True)),
    )
    new = {index: variable(dim) for dim, index in enumerate(row) if extents.get(index) == rows[dim]}
    others = [loop for loop in extents if loop in place.leaves and loop not in new]
    shape = [constant(extents[loop]) for loop in others]
    renamed = new | dict(zip(others, unflatten(variable(len(rows)), shape), strict=True))
    by_row = evaluated(place, [renamed.get(loop, 0) for loop in extents])
    return _PlacesByRow(math.prod(map(extents.__getitem__, others)), by_row, flatten(others, shape))


def _replace(
    sort: RoutineOp, before: Op, build: Callable[[], list[Value]], places: dict[_Read, Scalar]
) -> None:
    """Each read then takes the element at its new place of what is built."""
    block, at = sort.block, sort.block.ops.index(before)
    block.ops, later = block.ops[:at], block.ops[at:]
    with building(TensorBuilder(sort.location, blocks=[block])):
        new = dict[Value, Value](zip(sort.results, build(), strict=True))
    block.ops += later
    for old, value in new.items():
        value.name, value.label = old.name, old.label

    def redirected(op: Op, scalar: Scalar) -> Scalar:
        if not (found := as_read(scalar)) or found[0] not in new:
            return scalar
        return read(new[found[0]], [*found[1][:-1], places[_Read(op, found[1])]])

    for op in dict.fromkeys(each.op for each in places):
        map_expressions(op, partial(rewritten, change=partial(redirected, op)))
