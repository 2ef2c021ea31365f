"""Emit a routine kernel: a call of the routine's function on this rank's windows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

import numpy as np
from mlir import ir
from mlir.dialects import bufferization, memref

from meshdsl.emit.kernels.ranges import loop_range
from meshdsl.emit.rank_tables import columns, per_rank
from meshdsl.emit.routines.building import RoutineFrame, build_merge, build_routine
from meshdsl.emit.scopes import Slot
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.graph.kernels import RoutineBody
from meshdsl.graph.routines.routine import Routine, RoutineCall, RoutineDim
from meshdsl.mlir.attributes import PARALLEL
from meshdsl.mlir.build import copy_into, mark
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import Index, index, is_less, minimum, minus, plus, times
from meshdsl.mlir.memrefs import allocate, metadata, reinterpret
from meshdsl.mlir.scalars import Scope
from meshdsl.scalar.expressions import Scalar
from meshdsl.spmd.ir import SpmdValue
from meshdsl.spmd.steps import KernelStep, RoutineMergeStep, RoutineStep

_MOST_TILES = 64
_LEAST_TILE_OPERATIONS = 2**20
"""So that setting up a call, and handing it to a thread, cost next to nothing."""

_Ranges = dict[int, tuple[ir.Value, ir.Value]]
"""Where each loop that can be split begins and ends."""


class RoutineEmitter:
    def __init__(
        self, step: KernelStep, body: RoutineBody, slots: Sequence[Slot], functions: ModuleBuilder
    ) -> None:
        self._step, self._call, self._kernel = step, body.call, step.split.kernel
        self._slots, self._functions = slots, functions
        self._loops = [at for at, loop in enumerate(self._kernel.loops) if loop.splittable]

    def emit(self, tensors: Sequence[ir.Value], scope: Scope) -> tuple[ir.Operation, list[ir.Value]]:
        """The call on local tensors, and its results."""
        split, first_output = self._step.split, len(self._kernel.inputs)
        low, high = split.pieces.low, split.pieces.high
        bounds = [
            x for at in self._loops for x in loop_range(split, at, self._slots, low[:, at], high[:, at])[:2]
        ]
        operands = [*tensors, *bounds]
        with self._functions.define(
            f"{self._kernel.name}.windows", [each.type for each in operands], inline=False
        ) as function:
            given, ends = function.arguments[: len(tensors)], function.arguments[len(tensors) :]
            self._run(given, dict(zip(self._loops, zip(ends[::2], ends[1::2], strict=True), strict=True)))
            function.results = given[first_output:]
        # The routine writes through buffers, which bufferization can't see for itself.
        writes = ["read-write" if each.reads else "write" for each in self._kernel.outputs]
        function.mark_accesses(["read"] * first_output + writes + ["none"] * len(bounds))
        call = function.call(operands)
        return call, list(call.results)

    def _run(self, tensors: Sequence[ir.Value], ranges: _Ranges) -> None:
        buffers = list(map(_LocalBuffer, tensors, self._step.operands))
        (is_active,) = columns(self._step.split.active.astype(np.int64)[:, None], "flag")
        with if_then(is_less(0, is_active)), self._tiles(ranges) as tile:
            windows = [
                self._window(buffer, dims, tile)
                for buffer, dims in zip(buffers, self._call.inputs + self._call.outputs, strict=True)
            ]
            copies = {at: _allocate_like(windows[at]) for at in self._step.packed_windows}
            for at, copy in copies.items():
                if self._kernel.operands[at].reads:
                    copy_into(windows[at], copy)
            arguments = [*(copies.get(*each) for each in enumerate(windows)), *(x for x, _ in tile.values())]
            self._function([each.type for each in arguments]).call(arguments)
            for at, copy in copies.items():
                if at >= len(self._kernel.inputs):
                    copy_into(copy, windows[at])

    @contextmanager
    def _tiles(self, ranges: _Ranges) -> Iterator[_Ranges]:
        """Cuts the parallel loop that gives the most tiles, which threads then share."""
        sizes = {at: self._tile_size(at) for at in ranges if self._kernel.loops[at].kind == "parallel"}
        longest = self._step.split.pieces.sizes.max(axis=0)
        counts = {at: min(-(-longest[at] // size), _MOST_TILES // 2) for at, size in sizes.items() if size}
        if max(counts.values(), default=1) <= 1:
            yield ranges
            return
        at = max(counts, key=counts.__getitem__)
        with for_loop(*ranges[at], sizes[at]) as begin:
            mark(begin.owner.owner, PARALLEL)
            yield ranges | {at: (begin, index(minimum(plus(begin, sizes[at]), ranges[at][1])))}

    def _tile_size(self, at: int) -> int:
        """0 if the loop isn't to be cut."""
        grain, longest = self._call.routine.grain, self._step.split.pieces.sizes.max(axis=0)
        share = math.prod(longest[x] / len(self._kernel.loops[x].span) for x in self._loops)
        tiles = min(self._kernel.operations * share // _LEAST_TILE_OPERATIONS, _MOST_TILES)
        inner = {loop for dims in self._call.inputs + self._call.outputs for loop, _ in dims[1:]}
        if self._call.routine.needs_dense and at in inner:
            return 0
        return math.ceil(longest[at] / tiles / grain) * grain if grain and tiles else 0

    def _window(self, buffer: "_LocalBuffer", dims: Sequence[RoutineDim], ranges: _Ranges) -> ir.Value:
        bounds = [ranges.get(loop, (0, self._call.loops[loop].extent)) for loop, _ in dims]
        sizes = [plus(minus(end, begin), dim.halo) for (begin, end), dim in zip(bounds, dims, strict=True)]
        return buffer.window([begin for begin, _ in bounds] or [0], sizes or [1])

    def _function(self, types: list[ir.Type]) -> EmittedFunction:
        call, shared, location = self._call, self._functions.shared, self._kernel.location
        key = (call, *map(str, types))
        if known := shared.get(key) or shared.get((key, location)):
            return known
        _import_builder(call.routine)
        with self._functions.define(call.routine.title, types, inline=False) as function:
            values = iter(function.arguments)
            inputs, outputs = ([next(values) for _ in side] for side in (call.inputs, call.outputs))
            starts = {call.loops[at].name: next(values) for at in self._loops}
            build_routine(
                call.routine, frame := RoutineFrame(call, inputs, outputs, starts, self._functions, location)
            )
        distinct = [{"llvm.noalias": ir.UnitAttr.get()}] * (len(types) - len(starts)) + [{}] * len(starts)
        function.definition.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, distinct)))
        shared[(key, location) if frame.is_located else key] = function
        return function


def merge_layers(
    step: RoutineMergeStep, tensors: Sequence[ir.Value], functions: ModuleBuilder
) -> list[ir.Value]:
    """A call of the routine's merge on all that this rank holds of its outputs and of the layers."""
    types = [each.type for each in tensors]
    with functions.define(f"{step.kernel.name}.merge.windows", types, inline=False) as function:
        *outputs, layers = (
            _LocalBuffer(tensor, local).window(
                columns(local.valid[0].low, "begin"), columns(local.valid[0].sizes, "size")
            )
            for tensor, local in zip(function.arguments, step.operands, strict=True)
        )
        build_merge(step.routine, layers, index(per_rank(step.own_layers, "layer")), *outputs)
        function.results = function.arguments
    function.mark_accesses(["read-write"] * len(outputs) + ["read"])
    return list(function.call(tensors).results)


def call_routine(functions: ModuleBuilder, step: RoutineStep, values: Sequence[ir.Value]) -> list[ir.Value]:
    """Emits the step's function and a call on its operands and scalars. Returns its local results."""
    routine, first_output = step.routine, len(step.operands) - len(step.results)
    _import_builder(routine)
    with functions.define(
        f"{step.name}.{routine.name}.windows", [x.type for x in values], inline=False
    ) as function:
        tensors, scalars = (
            function.arguments[: len(step.operands)],
            iter(function.arguments[len(step.operands) :]),
        )
        windows = [
            _LocalBuffer(tensor, local).window(columns(boxes.low, "begin"), columns(boxes.sizes, "size"))
            for tensor, local, boxes in zip(tensors, step.operands, step.windows, strict=True)
        ]
        numbers = {
            name: next(scalars) if isinstance(each, Scalar) else index(per_rank(each, name))
            for name, each in step.numbers.items()
        }
        call, sides = RoutineCall(routine, (), (), ()), (windows[:first_output], windows[first_output:])
        build_routine(routine, RoutineFrame(call, *sides, numbers, functions, step.location))
        function.results = tensors[first_output:]
    writes = ["read-write" if each.valid else "write" for each in step.tied]
    function.mark_accesses(["read"] * first_output + writes + ["none"] * len(step.scalars))
    return list(function.call(values).results)


class _LocalBuffer:
    """The memory behind a local tensor, with the place in the whole tensor of its first element."""

    def __init__(self, tensor: ir.Value, local: SpmdValue) -> None:
        type = ir.MemRefType.get(tensor.type.shape, tensor.type.element_type)
        self._buffer, boxes = bufferization.to_buffer(type, tensor, read_only=True), local.storage.boxes
        self._origins = columns(boxes.low, "origin")
        inner = np.maximum(boxes.sizes[:, :0:-1], 1).cumprod(axis=1)[:, ::-1]
        self._strides = [*columns(inner, "stride"), 1]

    def window(self, begins: Sequence[Index], sizes: Sequence[Index]) -> ir.Value:
        # The buffer may be part of a larger one, and a reinterpretation counts from the start of that.
        base, offset, *_ = memref.ExtractStridedMetadataOp(self._buffer).results
        steps = map(times, map(minus, begins, self._origins), self._strides)
        strides = [*map(index, self._strides[:-1]), 1]
        return reinterpret(base, index(plus(offset, *steps)), sizes, strides)


def _allocate_like(window: ir.Value) -> ir.Value:
    return allocate(metadata(window).sizes, window.type.element_type)


def _import_builder(routine: Routine) -> None:
    if type(routine) not in build_routine.registry:
        import_module(f"meshdsl.emit.routines.{type(routine).__module__.rpartition('.')[2]}")
