"""Emit a kernel that is a linalg op: the op in the payload, and the helpers that slice a rank's operands."""

from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg

from meshdsl.emit.kernels.windows import Window, extend_periodically
from meshdsl.emit.rank_tables import look_up
from meshdsl.emit.rewrites import LocalRange
from meshdsl.graph.kernels import AccessMap, Kernel, KernelOutput, LinalgBody
from meshdsl.mlir.build import create, fill, generic, inside, named
from meshdsl.mlir.indices import index
from meshdsl.mlir.scalars import Scope, parse_attributes
from meshdsl.scalar.expressions import post_order
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.steps import KernelStep


class LinalgEmitter:
    def __init__(self, run: KernelStep, body: LinalgBody) -> None:
        self._run, self._body, self._kernel = run, body, run.split.kernel
        self._maps = [
            each.writes if isinstance(each, KernelOutput) else each.reads[0] for each in self._kernel.operands
        ]
        self._first_output = len(self._kernel.inputs)

    def ranges(self, name: str) -> list[LocalRange]:
        """Where a rank is idle every loop is empty, so that no window is larger than what the rank holds."""
        split = self._run.split
        starts = np.array([loop.span.start for loop in self._kernel.loops])
        begins = (split.pieces.low - starts) * split.active[:, None]
        sizes = split.pieces.sizes * split.active[:, None]
        ranges = []
        for at, loop in enumerate(self._kernel.loops):
            if (sizes[:, at] != len(loop.span)).any():
                with named(f"{name}.{loop.name}.begin"):
                    begin = look_up(begins[:, at])
                with named(f"{name}.{loop.name}.size"):
                    size = look_up(sizes[:, at])
                ranges.append(LocalRange(at, begin.owner.operation, size.owner.operation))
        return ranges

    def emit_global(
        self, tensors: Sequence[ir.Value], scope: Scope
    ) -> tuple[ir.Operation, range, list[ir.Value]]:
        """The op on whole tensors, the positions of its tensor operands, and its whole results."""
        unsplit = KernelSplit.unsplit(self._kernel)
        windows, operands = self._windows(unsplit), []
        for at, (tensor, access) in enumerate(zip(tensors, self._maps, strict=True)):
            stored = Boxes.whole(tensor.type.shape, 1)
            if any(subscript.periodic for subscript in access):
                tensor, stored = extend_periodically(tensor, windows[at].boxes)
            operands.append(self._extract(at, windows[at], tensor, stored))
        if self._is_fill():
            kernel, positions = fill(scope(self._body.values[0]), operands[0]).owner.operation, range(1, 2)
        else:
            kernel, positions = self._linalg(operands, scope), range(len(operands))
        outputs = slice(self._first_output, None)
        targets = zip(kernel.results, windows[outputs], tensors[outputs], strict=True)
        results = [window.insert(part, to, Boxes.whole(to.type.shape, 1)) for part, window, to in targets]
        return kernel, positions, results

    def local_operands(self, tensors: Sequence[ir.Value]) -> list[ir.Value]:
        windows = self._windows(self._run.split)
        return [
            self._extract(at, windows[at], tensors[at], local.storage.boxes)
            for at, local in enumerate(self._run.operands)
        ]

    def local_results(self, pieces: Sequence[ir.Value], targets: Sequence[ir.Value]) -> list[ir.Value]:
        windows = self._windows(self._run.split)[self._first_output :]
        parts = zip(windows, pieces, targets, self._run.results, strict=True)
        return [window.insert(piece, target, local.storage.boxes) for window, piece, target, local in parts]

    def _windows(self, split: KernelSplit) -> list[Window]:
        pairs = zip(self._maps, self._kernel.operands, strict=True)
        return [
            Window.of(split.reach(access, operand.tensor.shape, clipped=False), access)
            for access, operand in pairs
        ]

    def _extract(self, at: int, window: Window, tensor: ir.Value, stored: Boxes) -> ir.Value:
        if (load := self._body.arguments[at]) and load.padding:
            return window.extract_padded(tensor, stored, load.buffer.shape, load.padding)
        return window.extract(tensor, stored)

    def _is_fill(self) -> bool:
        loops = [subscript.terms[0][0] for subscript in self._maps[0] if subscript.terms]
        plain = len(self._maps) == 1 and loops == list(range(len(self._kernel.loops)))
        return plain and self._body.is_uniform and self._body.values[0].type[0] not in "su"

    def _linalg(self, operands: list[ir.Value], scope: Scope) -> ir.Operation:
        kernel, body = self._kernel, self._body
        inputs, outputs = operands[: self._first_output], operands[self._first_output :]
        if body.named:
            attributes = parse_attributes(body.named.attributes)
            result = create(body.named.name, operands, [each.type for each in outputs], 1, **attributes)
            result.regions[0].blocks.append(*(each.type.element_type for each in operands))
        else:
            is_reduction = [
                any(at not in output.owners for output in kernel.outputs) for at in range(len(kernel.loops))
            ]
            maps = [_indexing_map(each, kernel) for each in self._maps]
            result = generic(inputs, outputs, maps, is_reduction)
        with inside(result.regions[0].blocks[0]) as arguments:
            inner = Scope(
                {load: value for load, value in zip(body.arguments, arguments, strict=True) if load}, scope
            )
            used = set(post_order(body.values))
            for at, (variable, loop) in enumerate(zip(body.variables, kernel.loops, strict=True)):
                if variable in used:
                    inner.values[variable] = arith.addi(linalg.IndexOp(at).result, index(loop.span.start))
            linalg.YieldOp(list(map(inner, body.values)))
        return result


def _indexing_map(access: AccessMap, kernel: Kernel) -> ir.AffineMap:
    results = []
    for terms in (subscript.terms for subscript in access if subscript.terms):
        parts = [ir.AffineDimExpr.get(loop) * (scale if len(terms) > 1 else 1) for loop, scale in terms]
        results.append(sum(parts[1:], parts[0]))
    return ir.AffineMap.get(len(kernel.loops), 0, results)
