"""A linalg op on memrefs, seen as offsets into the buffers that its operands are windows of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from mlir import ir

from meshdsl.lowering.building.structured import Access, Structured
from meshdsl.lowering.tensors.rotation import ROTATION
from meshdsl.mlir.indices import Index, index, plus
from meshdsl.mlir.memrefs import offsets_of, subview
from meshdsl.mlir.traversal import producer


class Subscript(NamedTuple):
    """`loop + sum(starts) + shift`, where the starts are known only at run time."""

    loop: int | None
    starts: tuple[ir.Value, ...] = ()
    shift: int = 0

    def offset(self) -> Index:
        return plus(*self.starts, self.shift)

    def moved(self, by: ir.Value | int) -> "Subscript":
        if isinstance(by, int):
            return self._replace(shift=self.shift + by)
        if constant := producer(by, "arith.constant"):
            return self.moved(constant.attributes["value"].value)
        if addition := producer(by, "arith.addi"):
            return self.moved(addition.operands[0]).moved(addition.operands[1])
        return self._replace(starts=(*self.starts, by))


class Window(NamedTuple):
    buffer: ir.Value
    subscripts: tuple[Subscript, ...]

    @classmethod
    def of(cls, access: Access) -> "Window | None":
        if None in access.loops:
            return None
        value, subscripts = access.value, [Subscript(loop) for loop in access.loops]
        while view := producer(value, "memref.subview", "memref.cast"):
            value = view.operands[0]
            if view.name == "memref.cast":
                continue
            if set(view.attributes["static_strides"]) != {1}:
                return None
            kept = dict(zip(_kept_dimensions(view), subscripts, strict=True))
            subscripts = [kept.get(dim, Subscript(None)).moved(at) for dim, at in enumerate(offsets_of(view))]
        return cls(value, tuple(subscripts)) if subscripts else None

    @property
    def loops(self) -> list[int | None]:
        return [each.loop for each in self.subscripts]

    @property
    def shifts(self) -> list[int]:
        return [each.shift for each in self.subscripts]

    @property
    def unshifted(self) -> "Window":
        """The same for all the windows that lie a fixed distance apart."""
        return Window(self.buffer, tuple(each._replace(shift=0) for each in self.subscripts))

    def access(self, firsts: Mapping[int, Index], sizes: Sequence[Index]) -> Access:
        """For so many iterations of each loop, from its first."""
        offsets = [plus(x.offset(), 0 if x.loop is None else firsts.get(x.loop, 0)) for x in self.subscripts]
        extents = [1 if loop is None else index(sizes[loop]) for loop in self.loops]
        view = subview(self.buffer, list(map(index, offsets)), extents, [x is not None for x in self.loops])
        results = [ir.AffineDimExpr.get(loop) for loop in self.loops if loop is not None]
        return Access(view, ir.AffineMap.get(len(sizes), 0, results))


@dataclass(frozen=True)
class Sweep:
    """An op whose iterations each write elements of their own, and touch nothing but their operands."""

    op: Structured
    inputs: list[Window | None]
    """None for a scalar."""
    outputs: list[Window]

    @classmethod
    def of(cls, op: ir.Operation) -> Self | None:
        found = Structured.of(op)
        if not found or op.results or found.reductions or not found.loops or ROTATION in op.attributes:
            return None
        if not found.has_only("arith", "math", "complex", "linalg"):
            return None
        windows = {x: Window.of(x) for x in found.accesses if isinstance(x.value.type, ir.MemRefType)}
        if None in windows.values():
            return None
        return cls(
            found, list(map(windows.get, found.inputs)), [*filter(None, map(windows.get, found.outputs))]
        )

    @property
    def windows(self) -> list[Window]:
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
