"""Branches, and slots: the buffers that hold the values which flow in and out of regions."""

from collections.abc import Callable, Sequence

from meshdsl.graph.building.builder import FunctionBuilder
from meshdsl.graph.building.views import Irregular, ScalarOrView, View
from meshdsl.graph.statements import If
from meshdsl.scalar.expressions import Scalar, as_integer, is_speculatable, select


def new_slot(builder: FunctionBuilder, name: str, like: ScalarOrView) -> View:
    if isinstance(like, View):
        return builder.declare(name, like.fixed().shape, like.buffer.element)
    return builder.declare(name, (), like.type)


def write_slots(builder: FunctionBuilder, slots: Sequence[View], values: Sequence[ScalarOrView]) -> None:
    tensors = [(slot, each) for slot, each in zip(slots, values, strict=True) if isinstance(each, View)]
    if any(slot.shape != tensor.shape for slot, tensor in tensors):
        raise Irregular("the shape of a tensor changes at run time")
    builder.assign([slot for slot, _ in tensors], [tensor for _, tensor in tensors])
    for slot, each in zip(slots, values, strict=True):
        if isinstance(each, Scalar):
            builder.store(slot, (), each)


def read_slot(builder: FunctionBuilder, slot: View, like: ScalarOrView) -> ScalarOrView:
    return slot if isinstance(like, View) else builder.load(slot)


def branch(
    builder: FunctionBuilder,
    condition: Scalar,
    sides: Sequence[Callable[[], list[ScalarOrView]]],
    slot_for: Callable[[int, list[list[ScalarOrView]]], View] | None = None,
) -> list[ScalarOrView]:
    """An `If`, or selects if the two sides only compute scalars.

    Each side emits its statements and gives its results. `slot_for` gets a result's position and the results
    of both sides, and gives the buffer in which they meet.
    """
    if (taken := as_integer(condition)) is not None:
        return sides[1 - taken]()
    bodies, yields = [], []
    for emit in sides:
        with builder.nested() as body:
            yields.append(emit())
        bodies.append(body)
    scalars = [
        [each for each in values if isinstance(each, Scalar) and is_speculatable(each)] for values in yields
    ]
    if not any(bodies) and scalars == yields:
        return [select(condition, *pair) for pair in zip(*scalars, strict=True)]
    slots = [slot_for(at, yields) for at in range(len(yields[0]))] if slot_for else []
    for body, values in zip(bodies, yields, strict=True):
        with builder.nested() as passing:
            write_slots(builder, slots, values)
        body += passing
    builder.emit(If(condition, tuple(bodies[0]), tuple(bodies[1]), builder.location))
    return [read_slot(builder, *pair) for pair in zip(slots, yields[0], strict=True)]
