"""The loop over blocks of lines. What it calls is shared by all transforms of a type, or of a length."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.emit.routines.building import RoutineFrame, build_routine
from meshdsl.emit.routines.fourier import butterflies
from meshdsl.emit.routines.fourier.blocks import Block, block_type, constant_buffer
from meshdsl.emit.routines.fourier.lines import BlockLoad, BlockStore, Lines, line_count
from meshdsl.graph.routines.fft import FourierTransform
from meshdsl.mlir.attributes import PARALLEL, SCRATCH
from meshdsl.mlir.build import mark
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import DYNAMIC, index
from meshdsl.mlir.memrefs import allocate

_LEAST_THREADED = 2**13
"""Elements, below which starting threads takes longer than the transform."""


@build_routine.register
def _build(routine: FourierTransform, frame: RoutineFrame) -> None:
    (source,), (target,), functions, length = (
        frame.inputs or frame.outputs,
        frame.outputs,
        frame.functions,
        routine.points,
    )
    element = (source if routine.inverse else target).type.element_type.element_type

    def call(name: str, arguments: Sequence[ir.Value], body: Callable[..., None]) -> None:
        name = f"fft.{name}.{element}"
        if name not in functions.shared:
            with functions.define(name, [each.type for each in arguments], inline=False) as function:
                body(Block(function.arguments[0]), *function.arguments[1:])
            functions.shared[name] = function
        functions.shared[name].call(arguments)

    # The inverse is the forward transform with its frequencies negated. A real one's highest comes last.
    order = butterflies.positions(length)[np.arange(length) * (-1 if routine.inverse else 1)]
    table = constant_buffer(np.append(order, length), ir.IndexType.get())
    positions = memref.cast(ir.MemRefType.get([DYNAMIC], ir.IndexType.get()), table)
    scale = arith.constant(element, float(routine.scale))

    shape = block_type(element, length + 1).shape
    memory, starts = allocate(shape, element), allocate(shape[-1:], ir.IndexType.get(), on_stack=True)
    with for_loop(0, line_count(source, routine.dim), shape[-1], name="line") as first:
        block = memref.cast(block_type(element), memory)
        call("load", [block, *Lines.of(source, routine.dim, first, starts)], _load)
        if routine.real and routine.inverse:
            call(f"tangle.{length}", [block], lambda own: butterflies.untangle(own, length, index, True))
        call(f"butterflies.{length}", [block], lambda own: butterflies.transform(own, length))
        if routine.real and not routine.inverse:
            call(
                f"untangle.{length}",
                [block, positions],
                lambda own, at: butterflies.untangle(
                    own, length, lambda k: memref.load(at, [index(k)]), False
                ),
            )
        call("store", [block, positions, scale, *Lines.of(target, routine.dim, first, starts)], _store)
    if math.prod(frame.call.loops[dim.loop].extent for dim in frame.call.outputs[0]) >= _LEAST_THREADED:
        mark(first.owner.owner, PARALLEL)
    for each in (memory, starts):
        mark(each.owner, SCRATCH)


def _load(block: Block, *lines: ir.Value) -> None:
    BlockLoad(block, Lines(*lines)).build()


def _store(block: Block, positions: ir.Value, scale: ir.Value, *lines: ir.Value) -> None:
    BlockStore(block, Lines(*lines), positions, scale).build()
