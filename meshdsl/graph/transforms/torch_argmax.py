"""Make PyTorch's argmax splittable. It has `maximumf` for the value and a comparison for the index."""

from dataclasses import replace

from meshdsl.graph.analysis import arg_reductions
from meshdsl.graph.analysis.reductions import ARG_REDUCTION
from meshdsl.graph.analysis.structured import as_linalg_kernel
from meshdsl.graph.kernels import Tensor
from meshdsl.graph.statements import (
    Body,
    Declare,
    For,
    Load,
    Store,
    band,
    loads,
    perfect_nest,
    spans_over,
    stores,
    with_innermost,
)
from meshdsl.scalar.expressions import Apply, apply, is_op, select


def track_argmax_value(loop: For) -> Body | None:
    """Adds a third result to the argmax: the value at the chosen index.

    After a NaN, the maximum is no longer that value, which the merging of partial results needs.
    """
    loops, pair = band((loop,)), stores([loop])
    if len(pair) != 2 or not loops or not set(pair) <= set(loops[-1].body):
        return None
    innermost = loops[-1].body
    extremum, place = sorted(pair, key=lambda store: store.value.type[0] == "i")
    value, choice = extremum.value, place.value
    if not (is_op(value, "arith.maximumf", "arith.minimumf") and is_op(choice, "arith.select")):
        return None
    held = [load for store in (extremum, place) for load in loads(innermost) if load.buffer is store.buffer]
    wins, _, otherwise = choice.operands
    if (
        len(held) != 2
        or held[0] not in value.operands
        or otherwise is not held[1]
        or not isinstance(wins, Apply)
    ):
        return None

    term = value.operands[value.operands[0] is held[0]]
    copy = arg_reductions.distinct_copy(term)
    compared = [copy if each is term else each for each in wins.operands]
    wins = apply(wins.name, compared, *wins.types, attributes=wins.attributes)
    buffer = replace(extremum.buffer, name=f"{extremum.buffer.name}.chosen")
    chosen = replace(held[0], buffer=buffer)
    values = [value, select(wins, *choice.operands[1:]), select(wins, copy, chosen)]
    updates = (
        *(replace(place, value=values[1]) if each is place else each for each in innermost),
        chosen,
        replace(extremum, buffer=buffer, value=values[2]),
    )
    nest = with_innermost((loop,), updates)
    if not (kernel := as_linalg_kernel(nest, Tensor)) or kernel.outputs[0].combiner != ARG_REDUCTION:
        return None

    spans = spans_over(buffer.shape)
    start = Load(buffer.element, extremum.buffer, tuple(spans), loop.location)
    return (
        Declare(buffer),
        *perfect_nest(spans, (start, Store(buffer, tuple(spans), start, loop.location)), loop.location),
        *nest,
    )
