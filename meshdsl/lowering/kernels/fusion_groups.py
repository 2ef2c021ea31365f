"""Find consecutive ops on memrefs that traverse the same large arrays row by row, as a softmax's do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import NamedTuple, Self

from mlir import ir

from meshdsl.lowering.hardware import hardware
from meshdsl.lowering.kernels.prologue_epilogue import has_effect
from meshdsl.lowering.products.contractions import is_contraction
from meshdsl.lowering.utils.aliasing import may_alias, root
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, linear_terms
from meshdsl.mlir.attributes import KEEP
from meshdsl.mlir.memrefs import element_bytes, is_memref
from meshdsl.mlir.traversal import ops_in


class Footprint(NamedTuple):
    """What an op touches of a buffer: in iteration `i`, the element number `start + sum(i * strides)`."""

    buffer: ir.Value
    start: int
    """Negative if it is known only at run time."""
    sizes: list[int]
    strides: list[int]

    @classmethod
    def of(cls, op: LinalgOp, access: OpOperand) -> Self | None:
        strides, start = access.value.type.get_strides_and_offset()
        terms = [linear_terms(subscript) for subscript in access.map.results]
        sizes = [op.static_size(loop) or 0 for loop in op.loops]
        factors = [each for each in terms if each is not None and min(each.values()) >= 0]
        if len(factors) < len(terms) or min([*sizes, *strides, *access.value.type.shape], default=0) <= 0:
            return None
        shift, *steps = (
            sum(each.get(loop, 0) * stride for each, stride in zip(factors, strides, strict=True))
            for loop in (None, *op.loops)
        )
        return cls(root(access.value), start + shift, sizes, steps)

    def span(self, fixed: Sequence[int] = ()) -> int:
        """The number of elements from the first to the last that it touches, with some loops held fixed."""
        return 1 + sum(
            (self.sizes[x] - 1) * stride for x, stride in enumerate(self.strides) if x not in fixed
        )

    def nbytes(self, fixed: Sequence[int] = ()) -> int:
        return self.span(fixed) * element_bytes(self.buffer.type.element_type)

    def is_partitioned_by(self, loops: Sequence[int]) -> bool:
        """Whether the strides prove that different iterations of these loops touch disjoint elements."""
        outermost_first = sorted(loops, key=lambda loop: -self.strides[loop])
        return self.start >= 0 and all(
            self.strides[loop] >= self.span(outermost_first[: depth + 1])
            for depth, loop in enumerate(outermost_first)
        )


@dataclass(eq=False)
class GroupMember:
    op: LinalgOp
    footprints: dict[int, Footprint]
    """The footprint of each memref operand, by its position."""

    @property
    def written(self) -> set[ir.Value]:
        return {each.buffer for at, each in self.footprints.items() if at >= len(self.op.inputs)}

    def shares_a_buffer(self, other: Self) -> bool:
        own, others = ({each.buffer for each in member.footprints.values()} for member in (self, other))
        return other is not self and not own.isdisjoint(others)

    @property
    def largest(self) -> Footprint:
        return max(self.footprints.values(), key=Footprint.nbytes)


class FusionGroup(NamedTuple):
    loops: dict[GroupMember, list[int]]
    """For each op, in order, the loops that all of them share, outermost first."""
    row_bytes: int
    """The bytes of the largest array that one iteration of those loops touches."""


def find_fusion_groups(block: ir.Block) -> Iterator[FusionGroup]:
    """Each group grows around an anchor: a reduction whose input doesn't fit the cache."""
    candidates = [_member(op) for op in ops_in(block) if has_effect(op)]
    for run in [list(filter(None, each)) for _, each in groupby(candidates, key=bool)]:
        position = 0
        while position < len(run):
            if group := _around(run, position):
                run, position = run[run.index(list(group.loops)[-1]) + 1 :], 0
                yield group
            else:
                position += 1


def _member(operation: ir.Operation) -> GroupMember | None:
    op = LinalgOp.of(operation)
    if op is None or KEEP in operation.attributes or op.may_overlap:
        return None
    in_memory = {at: x for at, x in enumerate(op.accesses) if is_memref(x.value)}
    footprints = {at: found for at, access in in_memory.items() if (found := Footprint.of(op, access))}
    is_pure = op.has_only("arith", "math", "linalg")
    return GroupMember(op, footprints) if is_pure and len(footprints) == len(in_memory) else None


def _around(run: list[GroupMember], position: int) -> FusionGroup | None:
    anchor = run[position]
    if not anchor.op.reductions or is_contraction(anchor.op) or not (outer := _outer_loops(anchor)):
        return None
    matched, loops = _match(run, anchor, outer), {anchor: outer}
    for side in (run[position + 1 :], reversed(run[:position])):
        for member in takewhile(lambda each: each in matched and _may_join(each, matched[each], loops), side):
            loops[member] = matched[member]
    members = [each for each in run if each in loops]
    # An op at either end that shares nothing with the others belongs to a kernel outside.
    for end in (0, -1):
        while len(members) > 1 and not any(map(members[end].shares_a_buffer, members)):
            members.pop(end)
    working = (each for each in members if each.op.op.name != "linalg.fill")
    if sum(each.largest.nbytes() > hardware().cache_bytes for each in working) < 2:
        return None
    return FusionGroup({each: loops[each] for each in members}, anchor.largest.nbytes(outer))


def _outer_loops(anchor: GroupMember) -> list[int]:
    """The fewest outer parallel loops for which one iteration fits half the cache. Empty if none do."""
    largest, room = anchor.largest, hardware().cache_bytes // 2
    long = (loop for loop in anchor.op.loops if largest.sizes[loop] > 1)
    nest = sorted(long, key=lambda loop: -largest.strides[loop])
    parallel = list(takewhile(lambda loop: loop not in anchor.op.reductions, nest))
    prefixes = (parallel[:count] for count in range(1, len(parallel) + 1))
    found = next((each for each in prefixes if largest.nbytes(each) <= room), [])
    return found if largest.nbytes() > 4 * room and _may_join(anchor, found, {}) else []


def _match(run: list[GroupMember], anchor: GroupMember, outer: list[int]) -> dict[GroupMember, list[int]]:
    """Maps the anchor's loops to the other ops. Loops match if they stride through a buffer alike."""
    matched, pending = {anchor: outer}, [anchor]
    while pending:
        known = pending.pop()
        for footprint in known.footprints.values():
            steps = [(footprint.sizes[loop], footprint.strides[loop]) for loop in matched[known]]
            for member in run:
                if member not in matched and (loops := _loops_with(member, footprint.buffer, steps)):
                    matched[member] = loops
                    pending.append(member)
    return matched


def _loops_with(member: GroupMember, buffer: ir.Value, steps: list[tuple[int, int]]) -> list[int]:
    for footprint in member.footprints.values():
        own = list(zip(footprint.sizes, footprint.strides, strict=True))
        if footprint.buffer == buffer and all(step[1] and own.count(step) == 1 for step in steps):
            return list(map(own.index, steps))
    return []


def _may_join(member: GroupMember, outer: Sequence[int], others: dict[GroupMember, list[int]]) -> bool:
    """Whether no iteration of the shared loops would touch what another one writes."""
    if len(set(outer)) < len(outer) or any(loop in member.op.reductions for loop in outer):
        return False
    # A product would pack a large operand again for each few rows.
    inputs = (each.nbytes(outer) for at, each in member.footprints.items() if at < len(member.op.inputs))
    if is_contraction(member.op) and max(inputs) > 2 * hardware().cache_bytes:
        return False
    everyone = {**others, member: outer}
    uses = [(footprint, loops) for each, loops in everyone.items() for footprint in each.footprints.values()]
    for buffer in set().union(*(each.written for each in everyone)):
        own = [(each, loops) for each, loops in uses if may_alias(each.buffer, buffer)]
        ways = {(each.buffer, each.start, *(each.strides[loop] for loop in loops)) for each, loops in own}
        if len(ways) > 1 or not all(each.is_partitioned_by(loops) for each, loops in own):
            return False
    return True
