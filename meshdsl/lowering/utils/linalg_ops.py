"""A uniform view of named and generic linalg ops, like the `LinalgOp` interface of MLIR's C++."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from mlir import ir
from mlir.dialects import linalg, memref

from meshdsl.mlir.attributes import KEEP, KERNEL
from meshdsl.mlir.build import generic
from meshdsl.mlir.indices import Index, index
from meshdsl.mlir.rewrite import inline
from meshdsl.mlir.traversal import body, is_one_of, nested, terminator

MAY_OVERLAP = "meshdsl.may_overlap"
"""Marks an op that the source wrote on memrefs. Bufferization proves that no others' operands alias."""


@dataclass(frozen=True)
class OpOperand:
    """An operand with its indexing map."""

    value: ir.Value
    map: ir.AffineMap

    @cached_property
    def loops(self) -> list[int | None]:
        """For each dimension, the loop that is its whole subscript, or `None`."""
        subscripts = (subscript.maybe_downcast() for subscript in self.map.results)
        return [each.position if isinstance(each, ir.AffineDimExpr) else None for each in subscripts]

    def composed(self, loops: ir.AffineMap) -> "OpOperand":
        """Composes the map with one that gives each of its loops in terms of other loops."""
        return OpOperand(
            self.value, ir.AffineMap.get(loops.n_dims, 0, [x.compose(loops) for x in self.map.results])
        )

    @property
    def used_loops(self) -> set[int]:
        return {loop for subscript in self.map.results for loop in loops_in(subscript)}

    @property
    def is_projected_permutation(self) -> bool:
        """Whether the map is a projected permutation: each subscript is a different loop."""
        return None not in self.loops and len(set(self.loops)) == len(self.loops)

    @property
    def is_linear(self) -> bool:
        return all(linear_terms(subscript) is not None for subscript in self.map.results)


@dataclass(frozen=True)
class LinalgOp:
    op: ir.Operation
    inputs: list[OpOperand]
    outputs: list[OpOperand]

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        """`None` if the op is no structured linalg op."""
        maps = None if op is None else linalg.get_indexing_maps(op)
        if op is None or maps is None:
            return None
        accesses = [OpOperand(value, each.value) for value, each in zip(op.operands, maps, strict=True)]
        inputs = len(accesses) - len(terminator(body(op)).operands)
        return cls(op, accesses[:inputs], accesses[inputs:])

    @classmethod
    def cast(cls, op: ir.Operation) -> Self:
        """For an op that is known to be one. A view must be made anew after the op's operands change."""
        view = cls.of(op)
        assert view
        return view

    @property
    def output_arguments(self) -> list[ir.Value]:
        """The body's arguments for the outputs."""
        return list(body(self.op).arguments)[len(self.inputs) :]

    @property
    def yielded(self) -> list[ir.Value]:
        return list(terminator(body(self.op)).operands)

    @property
    def may_overlap(self) -> bool:
        return MAY_OVERLAP in self.op.attributes

    @property
    def accesses(self) -> list[OpOperand]:
        return self.inputs + self.outputs

    @property
    def loops(self) -> range:
        return range(self.outputs[0].map.n_dims)

    @property
    def reductions(self) -> list[int]:
        """The loops whose iterations may write the same element."""
        return [loop for loop in self.loops if any(loop not in output.loops for output in self.outputs)]

    @property
    def is_elementwise(self) -> bool:
        """Whether it has one output, and writes each element of it exactly once."""
        return len(self.outputs) == 1 and self.outputs[0].map.is_permutation

    def has_only(self, *names: str) -> bool:
        """Whether the body holds only these ops, or the ops of these dialects, before its terminator."""
        return all(is_one_of(each, "linalg.yield", *names) for each in nested(self.op))

    def reads(self, operand: int) -> bool:
        """Whether the body uses this operand's element."""
        return any(True for _ in body(self.op).arguments[operand].uses)

    def static_size(self, loop: int) -> int | None:
        sizes = (value.type.shape[dim] for value, dim in self._dimensions(loop))
        return next((size for size in sizes if size >= 0), None)

    def size(self, loop: int) -> ir.Value:
        """Builds the trip count of a loop, for an op on memrefs."""
        if (size := self.static_size(loop)) is not None:
            return index(size)
        value, dim = self._dimensions(loop)[0]
        return memref.dim(value, index(dim))

    def trip_count(self, loop: int) -> Index:
        """Like `size`, but a positive static size stays an integer."""
        return self.static_size(loop) or self.size(loop)

    def rebuilt(self, inputs: list[OpOperand], outputs: list[OpOperand]) -> ir.Operation:
        """A `linalg.generic` just before this op, with its loops and kernel name, and an empty body."""
        with ir.InsertionPoint(self.op), self.op.location:
            op = generic_on(inputs, outputs, [loop in self.reductions for loop in self.loops])
        for name in (KERNEL, KEEP):
            if name in self.op.attributes:
                op.attributes[name] = self.op.attributes[name]
        return op

    def move_body_to(self, op: ir.Operation) -> None:
        with ir.InsertionPoint(body(op)):
            linalg.YieldOp(inline(body(self.op), list(body(op).arguments)))

    def _dimensions(self, loop: int) -> list[tuple[ir.Value, int]]:
        return [(each.value, each.loops.index(loop)) for each in self.accesses if loop in each.loops]


def generic_on(
    inputs: list[OpOperand], outputs: list[OpOperand], is_reduction: Sequence[bool]
) -> ir.Operation:
    maps = [each.map for each in inputs + outputs]
    return generic([each.value for each in inputs], [each.value for each in outputs], maps, is_reduction)


def linalg_ops(root: ir.Operation) -> list[LinalgOp]:
    return [view for op in nested(root, "linalg") if (view := LinalgOp.of(op))]


def loops_in(subscript: ir.AffineExpr) -> set[int]:
    subscript = subscript.maybe_downcast()
    if isinstance(subscript, ir.AffineBinaryExpr):
        return loops_in(subscript.lhs) | loops_in(subscript.rhs)
    return {subscript.position} if isinstance(subscript, ir.AffineDimExpr) else set()


def linear_terms(subscript: ir.AffineExpr) -> dict[int | None, int] | None:
    """Each loop's coefficient, with the constant under `None`. `None` if the subscript isn't linear."""
    subscript = subscript.maybe_downcast()
    if isinstance(subscript, ir.AffineDimExpr):
        return {subscript.position: 1}
    if isinstance(subscript, ir.AffineConstantExpr):
        return {None: subscript.value}
    if not isinstance(subscript, ir.AffineAddExpr | ir.AffineMulExpr):
        return None
    left, right = linear_terms(subscript.lhs), linear_terms(subscript.rhs)
    if left is None or right is None:
        return None
    if isinstance(subscript, ir.AffineAddExpr):
        return {loop: left.get(loop, 0) + right.get(loop, 0) for loop in left | right}
    return {loop: factor * right[None] for loop, factor in left.items()}
