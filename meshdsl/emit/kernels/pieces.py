"""Emit a linalg op that the script splits: the op on whole tensors, and two helpers for the kept piece.

One helper takes the slices that the splits made, and gives those windows of the rank's buffers. The other
puts the piece's results into them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg, tensor

from meshdsl.emit.kernels.linalg_ops import LinalgEmitter
from meshdsl.emit.kernels.ranges import LoopRange
from meshdsl.emit.kernels.windows import SplitDim, Window, extend_periodically
from meshdsl.emit.layouts import LayoutCasts
from meshdsl.emit.scopes import REQUIRED, identity
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.mlir.affine_maps import evaluate
from meshdsl.mlir.attributes import PIECE
from meshdsl.mlir.build import cast, mark, named, tensor_type
from meshdsl.mlir.indices import DYNAMIC, index, maximum, plus, times
from meshdsl.mlir.scalars import Scope
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.steps import KernelStep
from meshdsl.support.element_types import Integers


class PieceEmitter:
    def __init__(
        self, step: KernelStep, emitter: LinalgEmitter, ranges: Mapping[int, LoopRange], layouts: LayoutCasts
    ) -> None:
        self._step, self._emitter, self._ranges, self._layouts = step, emitter, ranges, layouts
        self._kernel, self._windows = step.split.kernel, emitter.windows(step.split)
        self._outputs = range(len(self._kernel.inputs), len(self._kernel.operands))
        # The splits slice every operand but an input without dimensions.
        self._sliced = [
            at for at, each in enumerate(self._windows) if any(each.strides) or at in self._outputs
        ]

    def emit(
        self, tensors: Sequence[ir.Value], scope: Scope, functions: ModuleBuilder
    ) -> tuple[ir.Operation, list[ir.Value]]:
        """The op, and its whole results."""
        for at, each in self._ranges.items():
            for end, value in ("begin", each.begin), ("size", arith.subi(each.end, each.begin)):
                with named(f"{self._kernel.loops[at].name}.{end}"):
                    mark(point := identity([value]), REQUIRED)
                point.attributes[f"meshdsl.{end}"] = ir.Attribute.parse(str(at))
        with named("operands"):
            given = identity([*tensors, *(each.begin for each in self._ranges.values())])
        mark(given, "meshdsl.operands")

        whole = self._emitter.windows(self._emitter.unsplit)
        operands = [self._whole_operand(at, window, given.results[at]) for at, window in enumerate(whole)]
        op = self._emitter.build(operands, scope)
        op.attributes[PIECE] = ir.BoolAttr.get(True)
        if op.operands[0] not in operands:  # A fill's scalar must have a producer too.
            with ir.InsertionPoint(op):
                op.operands[0] = identity([op.operands[0]]).result
        self._define_helpers(op, [each.type for each in given.results], functions)
        parts = zip(self._outputs, op.results, strict=True)
        return op, [self._whole_result(at, whole[at], given.results[at], part) for at, part in parts]

    def _whole_operand(self, at: int, window: Window, whole: ir.Value) -> ir.Value:
        if at not in self._sliced:
            return identity([self._local_operand(at, self._windows[at], whole)]).result
        return self._emitter.extract(at, window, *self._extended(at, window, whole))

    def _whole_result(self, at: int, window: Window, target: ir.Value, part: ir.Value) -> ir.Value:
        extended, stored = self._extended(at, window, target)
        return Window.dense(Boxes.whole(target.type.shape, 1)).extract(
            window.insert(part, extended, stored), stored
        )

    def _extended(self, at: int, window: Window, whole: ir.Value) -> tuple[ir.Value, Boxes]:
        if any(subscript.periodic for subscript in self._emitter.maps[at]):
            return extend_periodically(whole, window.boxes)
        return whole, Boxes.whole(whole.type.shape, 1)

    def _local_operand(self, at: int, window: Window, whole: ir.Value) -> ir.Value:
        local = self._step.operands[at]
        return self._emitter.extract(at, window, self._layouts.to_local(whole, local), local.storage.boxes)

    def _define_helpers(self, op: ir.Operation, given: list[ir.Type], functions: ModuleBuilder) -> None:
        """Their types are exact, so the script stops if it has split any other loops than these."""
        kernel, count = self._kernel, len(self._windows)
        maps = [each.value for each in linalg.get_indexing_maps(op)][-count:]
        unit_steps = list(np.eye(len(kernel.loops), dtype=np.int64))
        coefficients = [evaluate(each, unit_steps) for each in maps]
        types = [
            self._slice_type(*each) for each in zip(list(op.operands)[-count:], coefficients, strict=True)
        ]
        names = [local.tensor.name for local in self._step.operands]
        names += [f"{kernel.loops[at].name}.begin" for at in self._ranges]

        roles = ("windows", self._sliced, self._read), ("results", self._outputs, self._write)
        for role, positions, access in roles:
            parameters = [*given, *(types[at] for at in positions)]
            slice_names = [f"{names[at]}.slice" for at in positions]
            with functions.helper(role, f"{kernel.name}.{role}", parameters, names + slice_names) as helper:
                tensors, begins = helper.arguments[:count], helper.arguments[count : len(given)]
                helper.results = [
                    access(at, self._window(at, coefficients[at], begins, part), tensors[at], part)
                    for at, part in zip(positions, helper.arguments[len(given) :], strict=True)
                ]

    def _slice_type(self, operand: ir.Value, coefficients: list[Integers]) -> ir.Type:
        dims = zip(operand.type.shape, coefficients, strict=True)
        shape = [DYNAMIC if row[list(self._ranges)].any() else extent for extent, row in dims]
        return tensor_type(shape, operand.type.element_type)

    def _window(
        self, at: int, coefficients: list[Integers], begins: Sequence[ir.Value], part: ir.Value
    ) -> Window:
        """It starts where the ranges begin, and is as large as the slice that the splits made."""
        dims = {}
        for dim, row in enumerate(coefficients):
            terms = [
                (int(row[loop]), begin, each.begins)
                for (loop, each), begin in zip(self._ranges.items(), begins, strict=True)
                if row[loop]
            ]
            if terms:
                size = tensor.dim(part, index(dim))
                if row.sum() > 1 and not self._step.split.active.all():  # An empty window comes out negative.
                    size = maximum(size, 0)
                start = plus(*(times(begin, scale) for scale, begin, _ in terms))
                dims[dim] = SplitDim(start, np.sum([scale * each for scale, _, each in terms], axis=0), size)
        return replace(self._windows[at], split_dims=dims)

    def _read(self, at: int, window: Window, whole: ir.Value, part: ir.Value) -> ir.Value:
        return cast(self._local_operand(at, window, whole), part.type)

    def _write(self, at: int, window: Window, whole: ir.Value, part: ir.Value) -> ir.Value:
        target, result = self._step.operands[at], self._step.results[at - self._outputs.start]
        written = window.insert(part, self._layouts.to_local(whole, target), result.storage.boxes)
        return self._layouts.to_global(written, result)
