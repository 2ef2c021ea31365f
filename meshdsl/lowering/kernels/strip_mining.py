"""Strip-mine and fuse a group of ops, so that each finds in the cache what the last one wrote.

    for strip in rows:   scores(strip); maximum(strip); powers(strip); sum(strip); quotients(strip)

A temporary that only the group uses shrinks to one strip.
"""

from mlir import ir
from mlir.dialects import memref

from meshdsl.lowering.hardware import hardware
from meshdsl.lowering.kernels.fusion_groups import FusionGroup, GroupMember, find_fusion_groups
from meshdsl.lowering.kernels.prologue_epilogue import delay_deallocs
from meshdsl.lowering.products.contractions import is_contraction
from meshdsl.lowering.products.strided_loops import StridedLoop, advance_nest, count
from meshdsl.lowering.threads.parallel_loops import mark_parallel
from meshdsl.lowering.utils.aliasing import VIEWS
from meshdsl.lowering.utils.slicing import shift_indices
from meshdsl.mlir.attributes import SCRATCH
from meshdsl.mlir.build import mark
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import DYNAMIC, Index, index, plus, times
from meshdsl.mlir.memrefs import allocate, reinterpret
from meshdsl.mlir.traversal import blocks, nested, producer, users, uses_through

_ROWS_OF_A_PRODUCT = 256
"""A product needs a taller strip, because it packs its other operand again for each."""


def fuse_in_strips(module: ir.Operation) -> None:
    for block in [block for op in nested(module, "func.func", "scf") for block in blocks(op)]:
        for group in list(find_fusion_groups(block)):
            _fuse(group)


def _fuse(group: FusionGroup) -> None:
    first, *_, last = group.loops
    sizes = [first.largest.sizes[loop] for loop in group.loops[first]]
    length = _strip_length(group, sizes[-1])
    whole, rest = divmod(sizes[-1], length)
    temporaries = _temporaries(group, length)
    delay_deallocs(first.op.op, last.op.op)
    with ir.InsertionPoint.after(last.op.op), last.op.op.location:
        scratch = {buffer: allocate([size], buffer.type.element_type) for buffer, size in temporaries.items()}
        _build_strips(group, [*sizes[:-1], whole], 0, length, scratch)
        if rest:
            _build_strips(group, [*sizes[:-1], 1], whole * length, rest, scratch)
        for buffer in scratch.values():
            mark(buffer.owner, SCRATCH)
            memref.dealloc(buffer)
    for member in group.loops:
        member.op.op.erase()
    for buffer in temporaries:
        _erase_with_users(buffer.owner.operation)


def _build_strips(
    group: FusionGroup, counts: list[int], first_row: int, length: int, scratch: dict[ir.Value, ir.Value]
) -> None:
    """`counts` has the number of strips along each shared loop. The last of those loops is over rows."""
    ones = [1] * (len(counts) - 1)
    lengths, origin = [*ones, length], [0] * len(ones) + [first_row]
    grid = [
        StridedLoop(size, tuple(lengths[dim] * (dim == each) for each in range(len(counts))))
        for dim, size in enumerate(counts)
    ]
    with for_loop(0, count(grid)) as number:
        mark_parallel(number)
        corner, views = advance_nest(origin, grid, number), _Views(scratch)
        for member, loops in group.loops.items():
            _restrict(member, dict(zip(loops, zip(corner, lengths, strict=True), strict=True)), views)


def _strip_length(group: FusionGroup, rows: int) -> int:
    """Prefers a divisor of the rows. A shorter last strip has a shape of its own, and doubles the code."""
    most = hardware().cache_bytes // 4 // group.row_bytes
    if any(is_contraction(each.op) for each in group.loops):
        most = max(most, min(_ROWS_OF_A_PRODUCT, 4 * hardware().cache_bytes // group.row_bytes))
    most = min(max(most, 1), rows)
    return next((length for length in range(most, most // 4, -1) if rows % length == 0), most)


def _temporaries(group: FusionGroup, length: int) -> dict[ir.Value, int]:
    """The buffers that only the group uses, with the number of elements in one strip of each."""
    ops, sizes = [each.op.op for each in group.loops], dict[ir.Value, int]()
    for member, loops in group.loops.items():
        for each in member.footprints.values():
            allocation = producer(each.buffer, "memref.alloc")
            if allocation and allocation.block == ops[0].block and _is_only_for(each.buffer, ops):
                size = each.start + each.span(loops) + (length - 1) * each.strides[loops[-1]]
                sizes[each.buffer] = max(size, sizes.get(each.buffer, 0))
    written = set().union(*(each.written for each in group.loops))
    return {buffer: size for buffer, size in sizes.items() if buffer in written}


def _is_only_for(buffer: ir.Value, ops: list[ir.Operation]) -> bool:
    return all(user in ops or user.name == "memref.dealloc" for user, _ in uses_through(buffer, VIEWS))


def _erase_with_users(op: ir.Operation) -> None:
    for result in op.results:
        while readers := users(result):
            _erase_with_users(readers[0])
    op.erase()


class _Views:
    """Ops that shared an operand get the same view, by which a product finds its prologue and epilogue."""

    def __init__(self, scratch: dict[ir.Value, ir.Value]) -> None:
        self._scratch = scratch
        self._made: dict[tuple[object, ...], ir.Value] = {}

    def of(
        self, value: ir.Value, buffer: ir.Value, shape: list[int], moves: list[tuple[Index, int]]
    ) -> ir.Value:
        if (key := (value, *shape, *moves)) not in self._made:
            strides, start = value.type.get_strides_and_offset()
            if start == DYNAMIC:
                start = memref.ExtractStridedMetadataOp(value).offset
            if buffer not in self._scratch:
                start = plus(start, *(times(*move) for move in moves))
            self._made[key] = reinterpret(self._scratch.get(buffer, buffer), index(start), shape, strides)
        return self._made[key]


def _restrict(member: GroupMember, strip: dict[int, tuple[Index, int]], views: _Views) -> None:
    """Copy the op to the insertion point. `strip` has the first iteration and the length of some loops."""
    op = member.op.op.clone(ip=False).operation
    for position, footprint in member.footprints.items():
        access = member.op.accesses[position]
        dims = zip(access.loops, access.value.type.shape, strict=True)
        shape = [strip[loop][1] if loop in strip else size for loop, size in dims]
        moves = [(first, footprint.strides[loop]) for loop, (first, _) in strip.items()]
        op.operands[position] = views.of(access.value, footprint.buffer, shape, moves)
    ir.InsertionPoint.current.insert(op)
    shift_indices(op, {loop: first for loop, (first, _) in strip.items()})
