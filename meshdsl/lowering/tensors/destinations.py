"""Choose the destinations of fresh tensors, so that bufferization needs few buffers and no copies.

A `tensor.empty` has no contents, so any tensor of its shape can replace it. A poor choice costs an
allocation, which the `tensor.empty` would have cost too, and never changes a result.
"""

from mlir import ir
from mlir.dialects import tensor

from meshdsl.lowering.tensors.alias_sets import VIEWS, AliasSets
from meshdsl.lowering.utils.linalg_ops import LinalgOp, linalg_ops
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.traversal import ancestor_in, nested, ops_after, producer, users, uses_of, uses_through


def separate_fresh_tensors(module: ir.Operation) -> None:
    """Give each writer its own fill and its own empty tensor, made just before it.

    A shared fill would be copied, and a shared or early buffer would live longer than it must.
    """
    for cast in nested(module, "tensor.cast"):
        if producer(cast.operands[0], "tensor.empty"):
            for user, position in uses_of(cast.result):
                user.operands[position] = cast.clone(ip=ir.InsertionPoint(user)).result
            cast.erase()
    aliases = AliasSets(module)
    for name in ("linalg.fill", "tensor.empty"):
        for op in nested(module, name):
            if not op.results or not producer(_start(op), "tensor.empty"):
                continue
            uses = uses_of(op.result)
            returning = [(user, window) for user, at in uses if (window := _taken_from(aliases, user, at))]
            for user, position in uses:
                wants_own = name == "tensor.empty" or user.block == op.block or _writes(user, position)
                if wants_own and not any(user == insertion for insertion, _ in returning):
                    user.operands[position] = op.clone(ip=ir.InsertionPoint(user)).result
            for insertion, window in returning:
                insertion.operands[1] = window.operands[0]
            if not users(op.result):
                op.erase()


def delay_insertions(module: ir.Operation) -> None:
    """Update a window only after the last read of the old contents, which would otherwise be copied."""
    for insertion in nested(module, "tensor.insert_slice"):
        readers = {ancestor_in(insertion.block, each) for each in _readers(insertion.operands[1])}
        if any(each and insertion.is_before_in_block(each) for each in readers):
            waiting = {ancestor_in(insertion.block, each) for each in users(insertion.result)}
            if first := next((op for op in ops_after(insertion) if op in waiting), None):
                insertion.move_before(first)


def overwrite_dead_inputs(module: ir.Operation) -> None:
    """Let an elementwise op write over a temporary that it is the last to read."""
    aliases = AliasSets(module)
    for op in linalg_ops(module):
        inputs = _dead_inputs(op)
        origins = list(map(aliases.settled_origin, inputs))
        temporaries = [
            x for x, origin in zip(inputs, origins, strict=True) if producer(origin, "tensor.empty")
        ]
        # An input that is no temporary may be where the result has to end up.
        if temporaries and not any(map(_is_writable_argument, origins)):
            op.op.operands[len(op.inputs)] = temporaries[0]


def write_results_in_place(module: ir.Operation) -> None:
    """Compute what is copied to one of the caller's buffers in that buffer."""
    aliases = AliasSets(module)
    for copy in nested(module, "linalg.copy"):
        value, target = copy.operands
        to_tensor = producer(target, "bufferization.to_tensor")
        if to_tensor and value.type == target.type and to_tensor.operands[0].owner == to_tensor.block:
            if to_tensor != to_tensor.block.operations[0]:
                to_tensor.move_before(to_tensor.block.operations[0])
            redirect_destination(aliases, value, target)
            _update_a_copy_in(aliases, value, target)


def redirect_destination(aliases: AliasSets, value: ir.Value, target: ir.Value) -> None:
    """If `value` is computed in a fresh tensor, compute it in `target`, which has its shape."""
    first = aliases.first_write(value)
    if first is None or not producer(first[0].operands[first[1]], "tensor.empty"):
        return
    writer, position = first
    op = LinalgOp.of(writer)
    updates = [each for each in _dead_inputs(op) if aliases.origin(each) == target] if op else []
    if updates:
        writer.operands[position] = updates[0]
    elif writer.block == _block(target) and (op or not _is_read(target)):
        wanted = writer.operands[position].type
        with ir.InsertionPoint(writer):
            writer.operands[position] = target if target.type == wanted else tensor.cast(wanted, target)


def _update_a_copy_in(aliases: AliasSets, value: ir.Value, target: ir.Value) -> None:
    """An input that must survive is copied before it is updated. Make that copy where the result ends up."""
    first = aliases.first_write(value)
    if first is None or _is_read(target):
        return
    writer, position = first
    source = writer.operands[position]
    must_survive = producer(source, "bufferization.to_tensor") and not _is_writable_argument(source)
    if must_survive and source.type == target.type:
        with ir.InsertionPoint(writer):
            writer.operands[position] = copy_into(source, target).result


def _taken_from(aliases: AliasSets, op: ir.Operation, position: int) -> ir.Operation | None:
    """If `op` inserts an updated slice into the tensor that it came from, the op that extracted it."""
    if op.name != "tensor.insert_slice" or position != 1:
        return None
    window = producer(aliases.origin(op.operands[0]), "tensor.extract_slice")
    return window if window and window.block == op.block and window.operands[0] == op.operands[1] else None


def _readers(value: ir.Value) -> list[ir.Operation]:
    return [user for user, _ in uses_through(value, VIEWS)]


def _dead_inputs(op: LinalgOp) -> list[ir.Value]:
    """The inputs that an elementwise op with a fresh output could overwrite."""
    output = op.outputs[0]
    if not op.is_elementwise or op.op.name == "linalg.copy" or not producer(output.value, "tensor.empty"):
        return []
    return [
        each.value
        for each in op.inputs
        if each.map == output.map and each.value.type == output.value.type and _dies_at(each.value, op.op)
    ]


def _dies_at(value: ir.Value, op: ir.Operation) -> bool:
    readers = (ancestor_in(op.block, user) for user in _readers(value))
    return _block(value) == op.block and all(each and not op.is_before_in_block(each) for each in readers)


def _block(value: ir.Value) -> ir.Block:
    return op.block if (op := producer(value)) else value.owner


def _is_read(value: ir.Value) -> bool:
    return any(user.name != "linalg.copy" for user in users(value))


def _is_writable_argument(origin: ir.Value) -> bool:
    to_tensor = producer(origin, "bufferization.to_tensor")
    return "writable" in to_tensor.attributes if to_tensor else producer(origin) is None


def _writes(op: ir.Operation, position: int) -> bool:
    structured = LinalgOp.of(op)
    return position >= len(structured.inputs) if structured else op.name == "tensor.insert_slice"


def _start(op: ir.Operation) -> ir.Value:
    return op.operands[1] if op.name == "linalg.fill" else op.result
