"""Make a top-k or order statistics of a sort whose readers need few places, as in `np.argsort(x)[:5]`."""

from collections.abc import Sequence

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
)
from meshdsl.tensor.ir import (
    GenerateOp,
    ImperativeOp,
    Op,
    RoutineOp,
    TensorBuilder,
    TensorFunction,
    UpdateOp,
    Value,
    building,
)
from meshdsl.tensor.ops.scalars import from_index
from meshdsl.tensor.ops.sort import order_statistics, top_k
from meshdsl.tensor.sizes import capacities
from meshdsl.tensor.traversal import expressions, lengths, map_expressions, operands, walk

_LARGEST_SHARE = 1 / 16
"""Of a row. All ranks get all of a top-k."""
_MOST_PLACES = 16
"""Each has a search of its own."""


def narrow_sorts(function: TensorFunction) -> TensorFunction:
    for op in list(walk(function.body)):
        if isinstance(op, RoutineOp) and isinstance(routine := op.call.routine, Sort):
            _narrow(function, op, routine)
    return function


def _narrow(function: TensorFunction, sort: RoutineOp, routine: Sort) -> None:
    ops, results = list(walk(function.body)), set[Value](sort.results)
    whole = {*function.live_out, *(x for op in ops for x in (*operands(op), *tensors_in(lengths(op))))}
    readers = [op for op in ops if not results.isdisjoint(tensors_in(expressions(op)))]
    if not results.isdisjoint(whole) or not (places := _places_read(readers, results)):
        return
    *rows, length = sort.results[0].shape
    if places.start < 0 or places.stop > length:
        return
    k, from_end = min((places.stop, False), (length - places.start, True))
    is_top = k <= _LARGEST_SHARE * length
    if not is_top and len(places) > min(_MOST_PLACES, _LARGEST_SHARE * length):
        return

    block, at = sort.block, sort.block.ops.index(sort)
    block.ops, later = block.ops[:at], block.ops[at + 1 :]
    with building(TensorBuilder(sort.location, blocks=[block])):
        if is_top:
            narrow = top_k(sort.inputs, routine.keys, k, from_end)
        else:
            wanted = generate((*rows, len(places)), INT, from_index(variable(len(rows)) + places.start))
            narrow = order_statistics(sort.inputs, routine.keys, wanted)
    block.ops += later
    new = dict[Value, Value](zip(sort.results, narrow, strict=True))
    for old, value in new.items():
        value.name, value.label = old.name, old.label

    def redirected(scalar: Scalar) -> Scalar:
        if not (found := as_read(scalar)) or found[0] not in results:
            return scalar
        *row, place = found[1]
        place = place - places.start if not is_top else constant(length - 1) - place if from_end else place
        return read(new[found[0]], [*row, place])

    for reader in readers:
        map_expressions(reader, lambda each: rewritten(each, redirected))
    eliminate_dead_code(function)


def _places_read(readers: Sequence[Op], results: set[Value]) -> range | None:
    """A range that has them all, if they are known."""
    ends: list[int] = []
    for op in readers:
        if isinstance(op, ImperativeOp):
            return None
        extents = op.extents if isinstance(op, UpdateOp) else op.shape if isinstance(op, GenerateOp) else ()
        loops = [Symbol("index", "at", range(each)) for each in capacities(extents)]
        for place in (indices[-1] for value, indices in reads(expressions(op)) if value in results):
            if reads_arrays(place) or not (values := value_range(evaluated(place, loops))):
                return None
            ends += values[0], values[-1]
    return range(min(ends), max(ends) + 1) if ends else None
