"""Emit a kernel that is a linalg op, on windows of its tensors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg

from meshdsl.emit.kernels.ranges import LoopRange, loop_range
from meshdsl.emit.kernels.windows import Window
from meshdsl.emit.rank_tables import per_rank
from meshdsl.emit.scopes import Slot
from meshdsl.graph.kernels import AccessMap, Kernel, KernelOutput, LinalgBody
from meshdsl.mlir.build import create, fill, generic, inside
from meshdsl.mlir.indices import index
from meshdsl.mlir.scalars import Scope, parse_attributes
from meshdsl.scalar.expressions import Scalar, Symbol, post_order
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.steps import KernelStep


class LinalgEmitter:
    def __init__(self, step: KernelStep, body: LinalgBody) -> None:
        self._step, self._body, self._kernel = step, body, step.split.kernel
        self.maps = [
            each.writes if isinstance(each, KernelOutput) else each.reads[0] for each in self._kernel.operands
        ]
        self._first_output = len(self._kernel.inputs)
        # Ghost zones that wrap around reach beyond the kernel's own loops, and a split stays within its op.
        spans, split = KernelSplit.unsplit(self._kernel).pieces, step.split
        self._pieces = split.pieces.end_to_end(spans[0])
        """The op takes a cyclic loop's iterations position by position, so that each rank has one range."""
        low = np.vstack([spans.low, self._pieces.low[split.active]]).min(axis=0, keepdims=True)
        high = np.vstack([spans.high, self._pieces.high[split.active]]).max(axis=0, keepdims=True)
        self._domain = Boxes(low, high)

    def ranges(self, slots: Sequence[Slot]) -> dict[int, LoopRange]:
        """Of the loops that some rank runs only in part, counted from 0 as linalg does.

        Where a rank is idle every loop is empty, so that no window is larger than what the rank holds.
        """
        split = self._step.split
        begins = (self._pieces.low - self._domain.low) * split.active[:, None]
        sizes = split.pieces.sizes * split.active[:, None]
        return {
            at: loop_range(split, at, slots, begins[:, at], begins[:, at] + sizes[:, at])
            for at, extent in enumerate(self._domain.sizes[0])
            if split.active.any() and (sizes[:, at] != extent).any()
        }

    @property
    def unsplit(self) -> KernelSplit:
        """The op before it is split."""
        return replace(KernelSplit.unsplit(self._kernel), computed=self._domain)

    def emit(self, tensors: Sequence[ir.Value], scope: Scope) -> tuple[ir.Operation, list[ir.Value]]:
        """The op without a split, on local tensors, and its local results."""
        step, windows, outputs = self._step, self.windows(self._step.split), slice(self._first_output, None)
        operands = [
            self.extract(at, windows[at], tensors[at], local.storage.boxes)
            for at, local in enumerate(step.operands)
        ]
        op = self.build(operands, scope)
        parts = zip(windows[outputs], op.results, tensors[outputs], step.results, strict=True)
        return op, [window.insert(part, target, local.storage.boxes) for window, part, target, local in parts]

    def windows(self, split: KernelSplit) -> list[Window]:
        pairs = zip(self.maps, self._kernel.operands, strict=True)
        return [
            Window.of(split.reach(access, operand.tensor.shape, clipped=False), access)
            for access, operand in pairs
        ]

    def extract(self, at: int, window: Window, tensor: ir.Value, stored: Boxes) -> ir.Value:
        if (load := self._body.arguments[at]) and load.padding:
            return window.extract_padded(tensor, stored, load.buffer.shape, load.padding)
        return window.extract(tensor, stored)

    def build(self, operands: list[ir.Value], scope: Scope) -> ir.Operation:
        if self._is_fill():
            return fill(scope(self._body.values[0]), operands[0]).owner.operation
        return self._linalg(operands, scope)

    def _is_fill(self) -> bool:
        loops = [subscript.terms[0][0] for subscript in self.maps[0] if subscript.terms]
        plain = len(self.maps) == 1 and loops == list(range(len(self._kernel.loops)))
        return plain and self._body.is_uniform and self._body.values[0].type[0] not in "su"

    def _linalg(self, operands: list[ir.Value], scope: Scope) -> ir.Operation:
        kernel, body = self._kernel, self._body
        inputs, outputs = operands[: self._first_output], operands[self._first_output :]
        used, scope = set(post_order(body.values)), Scope(outer=scope)
        indices = {
            at: self._index(at, scope) for at, variable in enumerate(body.variables) if variable in used
        }
        if body.named:
            attributes = parse_attributes(body.named.attributes)
            result = create(body.named.name, operands, [each.type for each in outputs], 1, **attributes)
            result.regions[0].blocks.append(*(each.type.element_type for each in operands))
        else:
            is_reduction = [
                any(at not in output.owners for output in kernel.outputs) for at in range(len(kernel.loops))
            ]
            maps = [_indexing_map(each, kernel) for each in self.maps]
            result = generic(inputs, outputs, maps, is_reduction)
        with inside(result.regions[0].blocks[0]) as arguments:
            inner = Scope(
                {load: value for load, value in zip(body.arguments, arguments, strict=True) if load}, scope
            )
            for at, natural in indices.items():
                counted = arith.addi(linalg.IndexOp(at).result, index(int(self._domain.low[0, at])))
                inner.values[body.variables[at]] = Scope({body.variables[at]: counted}, scope)(natural)
            linalg.YieldOp(list(map(inner, body.values)))
        return result

    def _index(self, at: int, scope: Scope) -> Scalar:
        """A loop's index, from the one that the op counts. What differs between ranks goes into the scope."""
        split, counted = self._step.split, self._body.variables[at]
        if not (dealing := split.pieces.dealings[at]):
            return counted
        positions = split.grid.positions(dealing.axes)
        origins = self._pieces.low[:, at] - split.pieces.low[:, at] + dealing.origin(positions)
        position, origin = Symbol("index", "position"), Symbol("index", "origin")
        for symbol, values in (position, positions), (origin, origins):
            scope.values[symbol] = index(per_rank(values, symbol.name))
        natural: Scalar = dealing.natural(counted - origin, position)
        return natural


def _indexing_map(access: AccessMap, kernel: Kernel) -> ir.AffineMap:
    results = []
    for terms in (subscript.terms for subscript in access if subscript.terms):
        parts = [ir.AffineDimExpr.get(loop) * (scale if len(terms) > 1 else 1) for loop, scale in terms]
        results.append(sum(parts[1:], parts[0]))
    return ir.AffineMap.get(len(kernel.loops), 0, results)
