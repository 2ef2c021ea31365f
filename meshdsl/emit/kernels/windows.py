"""Windows: the slice of a tensor that a linalg op, or one rank's part of it, takes as an operand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects.tensor import concat, extract_slice, insert_slice

from meshdsl.emit.rank_tables import columns, common_shape, per_rank
from meshdsl.graph.kernels import AccessMap
from meshdsl.mlir.build import cast, empty, fill, tensor_type
from meshdsl.mlir.indices import Index, minus, slice_arguments, static_shape, times
from meshdsl.mlir.scalars import Scope
from meshdsl.scalar.expressions import Scalar
from meshdsl.sharding.boxes import Boxes
from meshdsl.support.element_types import Integers


class SplitDim(NamedTuple):
    """A dimension of a window that follows the ranges of split loops."""

    start: Index
    """Its first index in the operand of the unsplit op."""
    starts: Integers
    """What that is on each rank."""
    size: Index


@dataclass(frozen=True)
class Window:
    """Boxes with a stride in each dimension. A dimension whose stride is 0 has one index, and is dropped."""

    boxes: Boxes
    strides: tuple[int, ...]
    split_dims: Mapping[int, SplitDim] = field(default_factory=dict)
    """By their positions among the dimensions that are kept."""

    @classmethod
    def dense(cls, boxes: Boxes) -> "Window":
        return cls(boxes, (1,) * boxes.low.shape[1])

    @classmethod
    def of(cls, boxes: Boxes, access: AccessMap) -> "Window":
        """The stride of a subscript with one loop goes into the window, and out of the op's map."""
        strides = (each.terms[0][1] if len(each.terms) == 1 else min(len(each.terms), 1) for each in access)
        return cls(boxes, tuple(strides))

    def extract(self, tensor: ir.Value, stored: Boxes) -> ir.Value:
        if self._is_all_of(stored):
            return tensor
        if steps := self._in_two_steps():
            dense, strided = steps
            return strided.extract(dense.extract(tensor, stored), strided.boxes)
        offsets, sizes, strides = self._slice(stored)
        shape = static_shape([size for size, stride in zip(sizes, self.strides, strict=True) if stride])
        type = tensor_type(shape, tensor.type.element_type)
        return extract_slice(type, tensor, *slice_arguments(offsets, sizes, strides))

    def insert(self, part: ir.Value, tensor: ir.Value, stored: Boxes) -> ir.Value:
        if self._is_all_of(stored):
            return cast(part, tensor.type)
        if steps := self._in_two_steps():
            dense, strided = steps
            updated = strided.insert(part, dense.extract(tensor, stored), strided.boxes)
            return dense.insert(updated, tensor, stored)
        return insert_slice(part, tensor, *slice_arguments(*self._slice(stored)))

    def extract_padded(
        self, tensor: ir.Value, stored: Boxes, shape: Sequence[int], padding: Scalar
    ) -> ir.Value:
        """For a window that reaches outside a tensor of this shape."""
        inside = self.boxes & Boxes.whole(shape, len(stored))
        if inside.covers(self.boxes):
            return self.extract(tensor, stored)
        present = Window.dense(inside.only(~inside.empty))
        room = fill(Scope()(padding), empty(columns(self.boxes.sizes, "size"), tensor.type.element_type))
        return self.extract(present.insert(present.extract(tensor, stored), room, self.boxes), self.boxes)

    @cached_property
    def _sizes(self) -> Integers:
        strides = np.array(self.strides)
        return np.where(strides > 0, -(-self.boxes.sizes // np.maximum(strides, 1)), 1)

    def _in_two_steps(self) -> tuple["Window", "Window"] | None:
        """MLIR aborts on a slice that drops some dimensions of size 1 and keeps others.

        That happens if it is strided, or once its sizes fold.
        """
        kept = np.array(self.strides) > 0
        is_plain = max(self.strides) == 1 and not self.split_dims
        if kept.all() or is_plain or 1 not in common_shape(self._sizes[:, kept]):
            return None
        reduced = Boxes(self.boxes.low[:, kept], self.boxes.high[:, kept])
        strided = Window(reduced, tuple(filter(None, self.strides)), self.split_dims)
        return Window(self.boxes, tuple(map(int, kept))), strided

    def _is_all_of(self, stored: Boxes) -> bool:
        return (
            not self.split_dims
            and set(self.strides) == {1}
            and np.array_equal(self._sizes, stored.sizes)
            and not self._offsets(stored).any()
        )

    def _offsets(self, stored: Boxes) -> Integers:
        return np.where(self.boxes.empty[:, None], 0, self.boxes.low - stored.low)

    def _slice(self, stored: Boxes) -> tuple[list[Index], list[Index], list[int]]:
        """Its offsets, sizes and strides in a buffer that holds the stored boxes."""
        kept = [dim for dim, stride in enumerate(self.strides) if stride]
        split_dims = {kept[position]: each for position, each in self.split_dims.items()}
        offsets, sizes = [], []
        for dim, (offset, size) in enumerate(zip(self._offsets(stored).T, self._sizes.T, strict=True)):
            if split := split_dims.get(dim):
                origin = per_rank(split.starts * self.strides[dim] - offset, "origin")
                offsets.append(minus(times(split.start, self.strides[dim]), origin))
                sizes.append(split.size)
            else:
                offsets.append(per_rank(offset, "offset"))
                sizes.append(per_rank(size, "size"))
        return offsets, sizes, [max(stride, 1) for stride in self.strides]


def extend_periodically(tensor: ir.Value, reach: Boxes) -> tuple[ir.Value, Boxes]:
    """A whole tensor, extended periodically as far as one box reaches, with the box that it then covers."""
    shape = list(tensor.type.shape)
    stored = Boxes.whole(shape, 1)
    for dim, extent in enumerate(shape):
        first, end = min(int(reach.low[0, dim]), 0), max(int(reach.high[0, dim]), extent)
        parts = []
        for turn in range(first // extent * extent, end, extent):
            low, high = stored.low.copy(), stored.high.copy()
            low[0, dim], high[0, dim] = max(first - turn, 0), min(end - turn, extent)
            parts.append(Window.dense(Boxes(low, high)).extract(tensor, stored))
        if len(parts) > 1:
            low[0, dim], high[0, dim] = first, end
            stored = Boxes(low, high)
            type = tensor_type(stored.sizes[0].tolist(), tensor.type.element_type)
            tensor = concat(type, dim, parts)
    return tensor, stored
