"""Arrays that trade places in a loop, as two do in Jacobi's method and three in a wave equation.

A rotation is an op that moves their contents, so bufferization sees every array stay in its buffer.
Afterwards the op gives way to a count of turns, by which each use picks its buffer, and nothing moves.
"""

from collections.abc import Iterator, Sequence

from mlir import ir
from mlir.dialects import arith, linalg, memref

from meshdsl.lowering.tensors.storage import Use
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import body, function_of, is_inside, is_invariant, nested, producer, terminator

ROTATION = "meshdsl.rotation"
_VIEWS = ("memref.subview", "memref.cast", "memref.expand_shape", "memref.collapse_shape")


def rotate(arrays: Sequence[ir.Value]) -> ir.Operation:
    """Each of these tensors or memrefs takes the contents of the next, and the last those of the first."""
    kind = arrays[0].type
    op = linalg.GenericOp(
        [kind] * len(arrays) if isinstance(kind, ir.RankedTensorType) else [],
        [],
        list(arrays),
        ir.ArrayAttr.get([ir.AffineMapAttr.get(ir.AffineMap.get_identity(kind.rank))] * len(arrays)),
        ir.ArrayAttr.get([ir.Attribute.parse("#linalg.iterator_type<parallel>")] * kind.rank),
    )
    op.attributes[ROTATION] = ir.UnitAttr.get()
    block = op.regions[0].blocks.append(*[kind.element_type] * len(arrays))
    first, *others = block.arguments
    linalg.YieldOp([*others, first], ip=ir.InsertionPoint(block))
    return op.operation


def rotate_names(entry: ir.Operation) -> None:
    for op in [each for each in nested(entry, "linalg.generic") if ROTATION in each.attributes]:
        loop, buffers = op.parent, list(op.operands)
        while loop.name == "scf.if":
            loop = loop.parent
        alike = len({each.type for each in buffers}) == 1
        if loop.name in ("scf.for", "scf.while") and alike and all(can_rename(x, loop) for x in buffers):
            _count_turns(op, loop, buffers)


def can_rename(buffer: ir.Value, loop: ir.Operation) -> bool:
    """Whether the buffer outlives the loop, and is reached only through views that can be followed."""
    is_argument = producer(buffer) is None and buffer.owner.owner.operation.name == "func.func"
    return (
        (is_argument or producer(buffer, "memref.alloc") is not None)
        and is_invariant(buffer, loop)
        and not any(_hands_on(user) for user, _ in _uses(buffer))
    )


def same_view(value: ir.Value, buffer: ir.Value) -> ir.Value:
    """Build the view of `buffer` that `value` is of its own."""
    view = producer(value, *_VIEWS)
    if view is None:
        return buffer
    source = same_view(view.operands[0], buffer)
    twin = view.clone()
    twin.operands[0] = source
    return twin.result


def _count_turns(rotation: ir.Operation, loop: ir.Operation, buffers: list[ir.Value]) -> None:
    with ir.InsertionPoint.at_block_begin(body(function_of(loop))):
        turns = memref.alloca(ir.MemRefType.get([], ir.IndexType.get()), [], [])
    with ir.InsertionPoint(loop):
        memref.store(index(0), turns, [])
    # What comes later expects each array in its own buffer.
    with ir.InsertionPoint.after(loop), for_loop(0, memref.load(turns, [])):
        rotate(buffers)
    with ir.InsertionPoint(rotation):
        memref.store(
            arith.remui(arith.addi(memref.load(turns, []), index(1)), index(len(buffers))), turns, []
        )
    rotation.erase()

    uses = [(at, use) for at, each in enumerate(buffers) for use in _uses(each) if is_inside(use[0], loop)]
    for at, (user, position) in uses:
        with ir.InsertionPoint(user):
            chosen, count = buffers[at], memref.load(turns, [])
            for turn in range(1, len(buffers)):
                is_now = arith.cmpi(arith.CmpIPredicate.eq, count, index(turn))
                chosen = arith.select(is_now, buffers[(at + turn) % len(buffers)], chosen)
            user.operands[position] = same_view(user.operands[position], chosen)


def _uses(buffer: ir.Value) -> Iterator[Use]:
    """Those of the buffer and of all its views."""
    for use in buffer.uses:
        user = use.owner.operation
        yield from _uses(user.result) if user.name in _VIEWS else [(user, use.operand_number)]


def _hands_on(op: ir.Operation) -> bool:
    return op == terminator(op.block) or any(isinstance(each.type, ir.MemRefType) for each in op.results)
