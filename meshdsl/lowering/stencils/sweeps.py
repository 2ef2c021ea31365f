"""A parallel linalg op on memrefs, seen as offsets into the buffers behind its operands' subviews."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from mlir import ir

from meshdsl.lowering.buffers.rotation import ROTATION
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand
from meshdsl.mlir.indices import Index, index, plus
from meshdsl.mlir.memrefs import is_memref, offsets_of, subview
from meshdsl.mlir.traversal import constant_of, producer


class ShiftedIndex(NamedTuple):
    """`loop + sum(starts) + shift`, where the starts are known only at run time."""

    loop: int | None
    starts: tuple[ir.Value, ...] = ()
    shift: int = 0

    def offset(self) -> Index:
        return plus(*self.starts, self.shift)

    def moved(self, by: ir.Value | int) -> "ShiftedIndex":
        if isinstance(by, int):
            return self._replace(shift=self.shift + by)
        if (constant := constant_of(by)) is not None:
            return self.moved(constant.value)
        if addition := producer(by, "arith.addi"):
            return self.moved(addition.operands[0]).moved(addition.operands[1])
        return self._replace(starts=(*self.starts, by))


class BufferWindow(NamedTuple):
    """An operand, as subscripts into the buffer that it is a subview of."""

    buffer: ir.Value
    subscripts: tuple[ShiftedIndex, ...]

    @classmethod
    def of(cls, access: OpOperand) -> "BufferWindow | None":
        if None in access.loops:
            return None
        value, subscripts = access.value, [ShiftedIndex(loop) for loop in access.loops]
        while view := producer(value, "memref.subview", "memref.cast"):
            value = view.operands[0]
            if view.name == "memref.cast":
                continue
            if set(view.attributes["static_strides"]) != {1}:
                return None
            kept = dict(zip(_kept_dimensions(view), subscripts, strict=True))
            subscripts = [
                kept.get(dim, ShiftedIndex(None)).moved(at) for dim, at in enumerate(offsets_of(view))
            ]
        return cls(value, tuple(subscripts)) if subscripts else None

    @property
    def loops(self) -> list[int | None]:
        return [each.loop for each in self.subscripts]

    @property
    def shifts(self) -> list[int]:
        return [each.shift for each in self.subscripts]

    @property
    def unshifted(self) -> "BufferWindow":
        """The window without its constant shifts. It is equal for all neighbours in a stencil."""
        return BufferWindow(self.buffer, tuple(each._replace(shift=0) for each in self.subscripts))

    def access(self, firsts: Mapping[int, Index], sizes: Sequence[Index]) -> OpOperand:
        """Builds the subview for `sizes` iterations of each loop, from `firsts`."""
        offsets = [plus(x.offset(), 0 if x.loop is None else firsts.get(x.loop, 0)) for x in self.subscripts]
        extents = [1 if loop is None else index(sizes[loop]) for loop in self.loops]
        view = subview(self.buffer, list(map(index, offsets)), extents, [x is not None for x in self.loops])
        results = [ir.AffineDimExpr.get(loop) for loop in self.loops if loop is not None]
        return OpOperand(view, ir.AffineMap.get(len(sizes), 0, results))


@dataclass(frozen=True)
class Sweep:
    """An op whose iterations each write elements of their own, and touch nothing but their operands."""

    op: LinalgOp
    inputs: list[BufferWindow | None]
    """`None` stands for a scalar."""
    outputs: list[BufferWindow]

    @classmethod
    def of(cls, op: ir.Operation) -> Self | None:
        found = LinalgOp.of(op)
        if not found or op.results or found.reductions or not found.loops or ROTATION in op.attributes:
            return None
        if not found.has_only("arith", "math", "complex", "linalg"):
            return None
        windows = {x: BufferWindow.of(x) for x in found.accesses if is_memref(x.value)}
        if None in windows.values():
            return None
        return cls(
            found, list(map(windows.get, found.inputs)), [*filter(None, map(windows.get, found.outputs))]
        )

    @property
    def windows(self) -> list[BufferWindow]:
        return [*filter(None, self.inputs), *self.outputs]

    @property
    def is_stencil(self) -> bool:
        windows = set(filter(None, self.inputs))
        return len({each.buffer for each in windows}) < len(windows)


def _kept_dimensions(view: ir.Operation) -> list[int]:
    """Dimensions of size 1 are all alike, so it doesn't matter which of them count as dropped."""
    remaining, kept = list(view.result.type.shape), []
    for dim, size in enumerate(view.attributes["static_sizes"]):
        if remaining and size == remaining[0]:
            kept.append(dim)
            remaining.pop(0)
    return kept
