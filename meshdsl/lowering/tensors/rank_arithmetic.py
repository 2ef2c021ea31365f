"""Fold the index arithmetic that depends on the rank alone, by evaluating it for all ranks at once.

The schedule leaves each window behind `affine.min` and `begin - origin`. Here each such number becomes a
constant or one look-up, equal numbers become one value, and a window that is its whole tensor disappears.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import numpy as np
from mlir import ir

from meshdsl.emit.rank_tables import per_rank
from meshdsl.mlir.affine_maps import evaluate
from meshdsl.mlir.attributes import GRID
from meshdsl.mlir.build import cast
from meshdsl.mlir.indices import DYNAMIC, index, plus
from meshdsl.mlir.rewrite import replace_op
from meshdsl.mlir.stage import run_upstream
from meshdsl.mlir.traversal import blocks, body, constant_of, is_one_of, module_of, ops_in, terminator
from meshdsl.support.element_types import Integers

Shape = list[Integers | None]
"""Each dimension's extent on each rank, where that is known."""

_BINARY: dict[str, Callable[[Integers, Integers], Integers]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.maxsi": np.maximum,
}
_SLICES = ("tensor.extract_slice", "tensor.insert_slice")
_IN_PLACE = (
    "linalg",
    "func.call",
    "scf.for",
    "tensor.insert_slice",
    "tensor.cast",
    "bufferization.to_tensor",
)
"""In an SPMD program, each result of these has the shape of one of the last operands."""


def fold_rank_arithmetic(entry: ir.Operation) -> None:
    module = module_of(entry)
    if GRID in (symbols := ir.SymbolTable(module)) and (ranks := prod(symbols[GRID].shape)) > 1:
        _Evaluator(entry, ranks).visit(body(entry))
        run_upstream(module, "cse", "canonicalize", "cse", "canonicalize")


class _Evaluator:
    def __init__(self, entry: ir.Operation, ranks: int) -> None:
        self._entry, self._ranks = entry, ranks
        self._numbers: dict[ir.Value, Integers] = {}
        self._shapes: dict[ir.Value, Shape] = {}
        self._look_ups: dict[tuple[bytes, int], ir.Value] = {}

    def visit(self, block: ir.Block) -> None:
        for op in ops_in(block):
            if (number := self._number(op)) is not None:
                self._numbers[op.result] = number if number.ndim else np.full(self._ranks, number)
            elif not self._remove_whole_window(op):
                self._infer_shapes(op)
                self._replace_operands(op)

    def _number(self, op: ir.Operation) -> Integers | None:
        if len(op.results) != 1 or not isinstance(op.result.type, ir.IndexType):
            return None
        name, operands = op.name, list(op.operands)
        known = [self._numbers[each] for each in operands if each in self._numbers]
        if name == "shard.process_linear_index":
            return np.arange(self._ranks)
        if name == "arith.constant":
            return np.array(op.attributes["value"].value)
        if name == "tensor.dim" and known:
            return self._shape(operands[0])[int(known[0][0])]
        if name == "tensor.extract" and len(known) == len(operands) - 1 == 1:
            table = constant_of(operands[0])
            # A user's own table may be indexed out of range, in a branch that no rank takes.
            return (
                np.array(table).take(known[0], mode="clip")
                if isinstance(table, ir.DenseElementsAttr)
                else None
            )
        if len(known) < len(operands):
            return None
        if name in ("affine.apply", "affine.min"):
            return reduce(np.minimum, evaluate(op.attributes["map"].value, known))
        return _BINARY[name](*known) if name in _BINARY else None

    def _shape(self, value: ir.Value) -> Shape:
        inferred = self._shapes.get(value, [None] * value.type.rank)
        pairs = zip(value.type.shape, inferred, strict=True)
        return [each if extent == DYNAMIC else np.full(self._ranks, extent) for extent, each in pairs]

    def _mixed(self, static: Sequence[int], dynamic: Sequence[ir.Value]) -> Shape:
        values = iter(dynamic)
        return [self._numbers.get(next(values)) if x == DYNAMIC else np.full(self._ranks, x) for x in static]

    def _infer_shapes(self, op: ir.Operation) -> None:
        if op.name == "tensor.empty":
            self._shapes[op.result] = self._mixed(op.result.type.shape, op.operands)
        elif op.name == "tensor.extract_slice":
            view, extents = op.opview, op.result.type.shape
            dynamic = iter(self._mixed([DYNAMIC] * len(view.sizes), view.sizes))
            self._shapes[op.result] = [next(dynamic) if each == DYNAMIC else None for each in extents]
        elif op.name == "scf.while":
            before, after = blocks(op)
            self._pass_on(op.operands, before.arguments)
            self.visit(before)
            for targets in (after.arguments, op.results):
                self._pass_on(terminator(before).operands, targets)
            self.visit(after)
        else:
            sources = op.operands if is_one_of(op, *_IN_PLACE) else []
            for block in blocks(op):
                self._pass_on(sources, block.arguments)
                self.visit(block)
            self._pass_on(terminator(body(op)).operands if op.name == "scf.if" else sources, op.results)

    def _pass_on(self, sources: Sequence[ir.Value], targets: Sequence[ir.Value]) -> None:
        """The last tensors on both sides correspond."""
        sides = (
            [x for x in side if isinstance(x.type, ir.RankedTensorType | ir.MemRefType)]
            for side in (sources, targets)
        )
        for source, target in zip(*map(reversed, sides), strict=False):
            if source.type.rank == target.type.rank:
                self._shapes[target] = self._shape(source)

    def _remove_whole_window(self, op: ir.Operation) -> bool:
        view = op.opview
        if (
            op.name == "memref.subview"
            and view.source.owner == body(self._entry)
            and not any(view.static_offsets)
        ):
            # By this view the payload states an argument's shape.
            self._shapes[view.source] = self._mixed(view.static_sizes, view.sizes)
            replace_op(op, [view.source])
            return True
        if op.name not in _SLICES or view.source.type.rank != op.result.type.rank:
            return False
        whole = self._shape(view.source if op.name == "tensor.extract_slice" else view.dest)
        sizes = self._mixed(view.static_sizes, view.sizes)
        is_whole = set(view.static_strides) <= {1} and all(
            size is not None and extent is not None and np.array_equal(size, extent)
            for size, extent in zip(sizes, whole, strict=True)
        )
        if is_whole:
            with ir.InsertionPoint(op), op.location:
                value = cast(view.source, op.result.type)
            self._shapes[value] = whole
            replace_op(op, [value])
        return is_whole

    def _replace_operands(self, op: ir.Operation) -> None:
        """Windows that lie a fixed distance apart share a table, so later passes can see the distance."""
        first = len(op.operands) if op.name not in _SLICES else 1 + (op.name == "tensor.insert_slice")
        offsets = range(first, first + (len(op.opview.offsets) if op.name in _SLICES else 0))
        for position, operand in enumerate(op.operands):
            if operand in self._numbers and constant_of(operand) is None:
                numbers = self._numbers[operand]
                op.operands[position] = self._look_up(
                    numbers, int(numbers.min()) if position in offsets else 0
                )

    def _look_up(self, numbers: Integers, shift: int) -> ir.Value:
        if (key := (numbers.tobytes(), shift)) not in self._look_ups:
            with ir.InsertionPoint.at_block_begin(body(self._entry)), ir.Location.unknown():
                self._look_ups[key] = index(plus(per_rank(numbers - shift, "number"), shift))
        return self._look_ups[key]
