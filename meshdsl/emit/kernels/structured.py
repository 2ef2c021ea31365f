"""Kernels that are linalg ops: the op in the payload, and the helpers that give a rank its windows."""

from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg

from meshdsl.emit.builders import fill, look_up, named, op, region
from meshdsl.emit.kernels.windows import Window, wrapped
from meshdsl.emit.rewrites import Range
from meshdsl.emit.scalars import Scope, parsed
from meshdsl.graph.kernels import AccessMap, Kernel, LinalgBody, Output
from meshdsl.mlir.index_values import index
from meshdsl.scalar.expressions import post_order
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.ir import KernelStep
from meshdsl.spmd.kernel_partition import Split


class LinalgEmitter:
    def __init__(self, run: KernelStep, body: LinalgBody) -> None:
        self._run, self._body, self._kernel = run, body, run.split.kernel
        self._maps = [
            each.writes if isinstance(each, Output) else each.reads[0] for each in self._kernel.operands
        ]
        self._first_output = len(self._kernel.inputs)

    def ranges(self, name: str) -> list[Range]:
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
                    ranges.append(Range(at, begin.owner.operation, look_up(sizes[:, at]).owner.operation))
        return ranges

    def whole(self, tensors: Sequence[ir.Value], scope: Scope) -> tuple[ir.Operation, range, list[ir.Value]]:
        """The op on whole tensors, the positions of its tensor operands, and its whole results."""
        unsplit = Split.unsplit(self._kernel)
        windows, operands = self._windows(unsplit), []
        for at, (tensor, access) in enumerate(zip(tensors, self._maps, strict=True)):
            stored = Boxes.whole(tensor.type.shape, 1)
            if any(subscript.periodic for subscript in access):
                tensor, stored = wrapped(tensor, windows[at].boxes)
            operands.append(self._extract(at, windows[at], tensor, stored))
        if self._is_fill():
            kernel, positions = fill(scope(self._body.values[0]), operands[0]).owner.operation, range(1, 2)
        else:
            kernel, positions = self._linalg(operands, scope), range(len(operands))
        targets = zip(
            kernel.results, windows[self._first_output :], tensors[self._first_output :], strict=True
        )
        return (
            kernel,
            positions,
            [window.insert(part, to, Boxes.whole(to.type.shape, 1)) for part, window, to in targets],
        )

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

    def _windows(self, split: Split) -> list[Window]:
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
        if body.named:
            name, attributes = body.named.name, parsed(body.named.attributes)
        else:
            reductions = [
                any(at not in output.owners for output in kernel.outputs) for at in range(len(kernel.loops))
            ]
            maps = [_indexing_map(access, kernel) for access in self._maps]
            name, attributes = "linalg.generic", generic_attributes(maps, reductions, self._first_output)
        result = op(
            name, operands, [each.type for each in operands[self._first_output :]], attributes, regions=1
        )
        with region(result, 0, [each.type.element_type for each in operands]) as arguments:
            inner = Scope(
                {load: value for load, value in zip(body.arguments, arguments, strict=True) if load}, scope
            )
            used = set(post_order(body.values))
            for at, (variable, loop) in enumerate(zip(body.variables, kernel.loops, strict=True)):
                if variable in used:
                    inner.values[variable] = arith.addi(linalg.IndexOp(at).result, index(loop.span.start))
            op("linalg.yield", list(map(inner, body.values)))
        return result


def _indexing_map(access: AccessMap, kernel: Kernel) -> ir.AffineMap:
    results = []
    for terms in (subscript.terms for subscript in access if subscript.terms):
        parts = [ir.AffineDimExpr.get(loop) * (scale if len(terms) > 1 else 1) for loop, scale in terms]
        results.append(sum(parts[1:], parts[0]))
    return ir.AffineMap.get(len(kernel.loops), 0, results)


def generic_attributes(
    maps: Sequence[ir.AffineMap], reductions: Sequence[bool], inputs: int
) -> dict[str, ir.Attribute]:
    kinds = [f"#linalg.iterator_type<{'reduction' if reduces else 'parallel'}>" for reduces in reductions]
    return {
        "indexing_maps": ir.ArrayAttr.get(list(map(ir.AffineMapAttr.get, maps))),
        "iterator_types": ir.ArrayAttr.get(list(map(ir.Attribute.parse, kinds))),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([inputs, len(maps) - inputs]),
    }
