"""In-place analysis: when an op may update a tensor's buffer, and which loops only update tiles."""

from collections.abc import Callable, Iterator

from mlir import ir

from meshdsl.mlir.traversal import blocks, terminator, users

_INSERTIONS = ("tensor.insert", "tensor.insert_slice")


def is_last_use(tensor: ir.Value, op: ir.Operation, shares_buffer: Callable[[ir.Value], bool]) -> bool:
    """Whether the op runs at most once for this tensor, and after every other use of it or of its views."""
    home = tensor.owner if isinstance(tensor, ir.BlockArgument) else tensor.owner.operation.block
    for each in _outwards(op):
        if each.block == home:
            break
        if each.parent.name != "scf.if":
            return False

    pending = users(tensor)
    pending.remove(op)
    while pending:
        user = pending.pop()
        if not ends_before(user, op):
            return False
        results = user.parent.results if user.name == "scf.yield" else user.results
        pending += [each for view in filter(shares_buffer, results) for each in users(view)]
    return True


def _outwards(op: ir.Operation) -> Iterator[ir.Operation]:
    while op.name != "func.func":
        yield op
        op = op.parent


def ends_before(user: ir.Operation, op: ir.Operation) -> bool:
    """Whether the user comes first, or lies in the other branch of an `scf.if`."""
    for theirs, ours in zip([*_outwards(user)][::-1], [*_outwards(op)][::-1], strict=False):
        if theirs != ours:
            return bool(
                theirs.is_before_in_block(ours)
                if theirs.block == ours.block
                else ours.parent.name == "scf.if"
            )
    return False


def walks_over_tiles(loop: ir.Operation) -> bool:
    """Whether an `scf.for` changes each of its tensors only at places that follow from its variable."""
    block = loop.regions[0].blocks[0]
    derived, pending = {block.arguments[0]}, [block.arguments[0]]
    while pending:
        for use in pending.pop().uses:
            new = {each for each in use.owner.results if not isinstance(each.type, ir.ShapedType)} - derived
            derived |= new
            pending += new

    def is_tile_update(value: ir.Value) -> bool:
        if isinstance(value, ir.BlockArgument):
            return False
        op = value.owner.operation
        if op.name in ("scf.for", "scf.if"):
            return any(is_tile_update(terminator(each).operands[value.result_number]) for each in blocks(op))
        return op.name in _INSERTIONS and not derived.isdisjoint(op.operands[2:])

    tensors = [each for each in terminator(block).operands if isinstance(each.type, ir.RankedTensorType)]
    return bool(tensors) and all(map(is_tile_update, tensors))
