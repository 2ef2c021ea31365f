"""Slots: the buffers that keep the values which loops and branches carry."""

from collections.abc import Sequence

from mlir import ir

from meshdsl.frontends.mlir.reading.reader import Meaning, Reader, is_memref, is_tensor
from meshdsl.frontends.mlir.reading.swapping import UNKNOWN_MEMREF
from meshdsl.frontends.mlir.reading.views import Irregular, View
from meshdsl.scalar.expressions import (
    Scalar,
)


def new_slot(reader: Reader, value: ir.Value, like: Meaning) -> View:
    """A buffer for a value that flows out of a region."""
    if is_memref(value):
        raise Irregular(UNKNOWN_MEMREF)
    if isinstance(like, View):
        return reader.declare_result(value, like.fixed().shape)
    return reader.declare(reader.module.name(value), (), like.type)


def write_slots(reader: Reader, slots: Sequence[View], meanings: Sequence[Meaning]) -> None:
    tensors = [(slot, each) for slot, each in zip(slots, meanings, strict=True) if isinstance(each, View)]
    if any(slot.shape != tensor.shape for slot, tensor in tensors):
        raise Irregular("the shape of a tensor changes at run time")
    reader.assign([slot for slot, _ in tensors], [tensor for _, tensor in tensors])
    for slot, each in zip(slots, meanings, strict=True):
        if isinstance(each, Scalar):
            reader.store(slot, (), each)


def read_slots(reader: Reader, slots: Sequence[View], values: Sequence[ir.Value]) -> list[Meaning]:
    return [
        slot if is_tensor(value) else reader.load(slot) for slot, value in zip(slots, values, strict=True)
    ]


def filled_slots(reader: Reader, values: Sequence[ir.Value], meanings: Sequence[Meaning]) -> list[View]:
    slots = [new_slot(reader, value, meaning) for value, meaning in zip(values, meanings, strict=True)]
    write_slots(reader, slots, meanings)
    return slots
