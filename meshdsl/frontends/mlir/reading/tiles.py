"""The tiles that a user's script has cut: which are written back in place, and what they are tiles of."""

from mlir import ir

from meshdsl.frontends.mlir.locations import TILE_LOOP
from meshdsl.frontends.mlir.reading.attributes import mixed_lists
from meshdsl.mlir.traversal import ancestors, producer, users


def has_only_users(tensor: ir.Value, *ops: ir.Operation) -> bool:
    """Whether each op uses it once, and no other reads its elements."""
    return len(found := readers(tensor)) == len(ops) and set(found) == set(ops)


def readers(tensor: ir.Value) -> list[ir.Operation]:
    """The users that need more than its shape."""
    return [user for user in users(tensor) if user.name != "tensor.dim"]


def is_only_updated(whole: ir.Value, extraction: ir.Operation, insertion: ir.Operation) -> bool:
    """Whether one tile of a tensor is replaced, once, and nothing else reads the tensor."""
    home = op.block if (op := producer(whole)) else whole.owner
    return bool(home == extraction.block) and has_only_users(whole, extraction, insertion)


def writing_back(extraction: ir.Operation) -> ir.Operation | None:
    """The op that inserts a tile where it was extracted, if that runs once for each extraction."""
    whole = extraction.operands[0]
    for user in users(whole) if extraction.name == "tensor.extract_slice" else ():
        if user.name in ("tensor.insert_slice", "tensor.parallel_insert_slice") and user.operands[1] == whole:
            place = user if user.results else user.parent
            is_same = user.operands[0].type == extraction.result.type and _box(user) == _box(extraction)
            if (
                is_same
                and place.block == extraction.block
                and _is_update(user.operands[0], extraction.result)
            ):
                return user
    return None


def _box(op: ir.Operation) -> list[list[object]]:
    """Tiling computes an offset anew for each slice, so equal ops on equal operands count as one."""

    def key(index: object) -> object:
        if not isinstance(index, ir.Value) or not (source := producer(index, "arith")):
            return index
        return source.name, list(source.attributes.items()), list(map(key, source.operands))

    return [list(map(key, each)) for each in mixed_lists(op, "offsets", "sizes", "strides")]


def _is_update(tensor: ir.Value, start: ir.Value) -> bool:
    """Whether the tensor comes from `start` by ops that each update a tensor which no other op reads."""
    if tensor == start or (earlier := destination(tensor)) is None:
        return bool(tensor == start)
    return set(readers(earlier)) == {tensor.owner.operation} and _is_update(earlier, start)


def destination(tensor: ir.Value) -> ir.Value | None:
    """The operand that an op has updated to give this tensor."""
    op = producer(tensor, "linalg", "scf.for", "scf.forall", "tensor.insert_slice")
    if op is None or op.name == "tensor.insert_slice":
        return op and op.operands[1]
    return op.operands[len(op.operands) - len(op.results) + tensor.result_number] if op.regions else None


def last_insertion(insertion: ir.Operation) -> ir.Operation:
    """Of a row of insertions, each into the result of the one before. Its result has the tensor's name."""
    while later := [
        user
        for user in users(insertion.result)
        if user.name == insertion.name and user.operands[1] == insertion.result
    ]:
        insertion = later[0]
    return insertion


def is_updated_by_tiles(shared: ir.Value) -> bool:
    """Whether an iteration of an `scf.forall` reads only the tile of this output that it writes back."""
    return any(
        (insertion := writing_back(user)) and is_only_updated(shared, user, insertion)
        for user in users(shared)
    )


def slices_behind(tile: ir.Value) -> list[ir.Operation]:
    """The slices that lead from a whole tensor to the destination of a fused op, outermost first."""
    slices: list[ir.Operation] = []
    while (op := producer(tile)) and any(TILE_LOOP in each.attributes for each in ancestors(op)):
        if op.name == "tensor.extract_slice":
            slices.insert(0, op)
            tile = op.operands[0]
        elif start := destination(tile):
            tile = start
        else:
            return []
    return slices
