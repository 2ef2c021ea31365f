"""Walk and query IR without changing it."""

from collections.abc import Iterator, Sequence, Set
from itertools import takewhile

from mlir import ir

Use = tuple[ir.Operation, int]
"""An op, and the position of one of its operands."""


def operations(root: ir.Operation) -> Iterator[ir.Operation]:
    """The ops inside `root`, lazily and in pre-order."""
    for region in root.regions:
        for block in region.blocks:
            for view in block.operations:
                yield view.operation
                yield from operations(view.operation)


def is_one_of(op: ir.Operation, *names: str) -> bool:
    """Each name is an op's, such as `scf.for`, or a dialect's, such as `scf`."""
    name = op.name
    return name in names or name.partition(".")[0] in names


def nested(root: ir.Operation, *names: str) -> list[ir.Operation]:
    """The ops inside `root`, in post-order; with `names`, only those ops or the ops of those dialects."""
    found, advance = [], ir.WalkResult.ADVANCE
    dialects = tuple(f"{name}." for name in names) or ""

    def visit(op: ir.Operation) -> ir.WalkResult:
        if (name := op.name) in names or name.startswith(dialects):
            found.append(op)
        return advance

    try:
        root.walk(visit)
    except RuntimeError as error:  # The bindings wrap whatever the callback raises.
        if "KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise
    return found[:-1] if found and found[-1] == root else found


def marked(root: ir.Operation, name: str, attribute: str) -> list[ir.Operation]:
    """The ops of this name inside `root` that have the attribute."""
    return [op for op in nested(root, name) if attribute in op.attributes]


def calls_to(root: ir.Operation, function: str) -> list[ir.Operation]:
    return [op for op in nested(root, "func.call") if op.opview.callee.value == function]


def callee(symbols: ir.SymbolTable, call: ir.Operation) -> ir.Operation:
    return symbols[call.opview.callee.value].operation


def ops_after(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops that follow `op` in its block, the nearest first."""
    while (following := ir.InsertionPoint.after(op).ref_operation) is not None:
        op = following.operation
        yield op


def ops_between(first: ir.Operation, last: ir.Operation) -> list[ir.Operation]:
    return list(takewhile(lambda op: op != last, ops_after(first)))


def body(op: ir.Operation) -> ir.Block:
    return op.regions[0].blocks[0]


def blocks(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def ops_in(block: ir.Block) -> list[ir.Operation]:
    return [view.operation for view in block.operations]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def producer(value: ir.Value, *names: str) -> ir.Operation | None:
    """The op that defines `value`; with `names`, only if it is one of them."""
    if isinstance(owner := value.owner, ir.Block):
        return None
    op = owner.operation
    return op if not names or is_one_of(op, *names) else None


def constant_of(value: ir.Value) -> ir.Attribute | None:
    """The attribute of the `arith.constant` that defines `value`, if one does."""
    op = producer(value, "arith.constant")
    return op.attributes["value"] if op else None


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops around `op`, the nearest first."""
    while (op := op.parent) is not None:
        yield op


def ancestor_in(block: ir.Block, op: ir.Operation) -> ir.Operation | None:
    """The op of the block that is `op`, or holds it."""
    while op.block != block and op.parent.name != "func.func":
        op = op.parent
    return op if op.block == block else None


def is_inside(op: ir.Operation, root: ir.Operation) -> bool:
    """Whether `op` is `root`, or is nested in it."""
    return op == root or root in ancestors(op)


def function_of(op: ir.Operation) -> ir.Operation:
    return op if op.name == "func.func" else function_of(op.parent)


def module_of(op: ir.Operation) -> ir.Operation:
    return op if op.parent is None else module_of(op.parent)


def is_within(op: ir.Operation, *names: str) -> bool:
    """Whether any ancestor of the op is one of these ops, or is of one of these dialects."""
    return any(is_one_of(each, *names) for each in ancestors(op))


def is_invariant(value: ir.Value, loop: ir.Operation) -> bool:
    """Whether the value is defined outside the loop, or outside any other op with regions."""
    return not is_inside(producer(value) or value.owner.owner.operation, loop)


def uses_of(value: ir.Value) -> list[Use]:
    return [(use.owner.operation, use.operand_number) for use in value.uses]


def uses_outside(value: ir.Value, ops: Set[ir.Operation]) -> list[Use]:
    """The uses that are neither by these ops nor inside them."""
    return [use for use in uses_of(value) if ops.isdisjoint([use[0], *ancestors(use[0])])]


def users(value: ir.Value) -> list[ir.Operation]:
    """The ops that use the value, once for each use."""
    return [use.owner.operation for use in value.uses]


def defined_values(op: ir.Operation) -> Iterator[ir.Value]:
    """The op's results and the arguments of its blocks."""
    yield from op.results
    for region in op.regions:
        for block in region.blocks:
            yield from block.arguments


def function_with_argument(value: ir.Value) -> ir.Operation | None:
    """The function whose block argument `value` is, if it is one."""
    owner = None if producer(value) else value.owner.owner.operation
    return owner if owner and owner.name == "func.func" else None


def uses_through(value: ir.Value, views: Sequence[str]) -> Iterator[Use]:
    """The uses of a value, where a use by one of the `views` ops counts as the uses of its result."""
    for user, position in uses_of(value):
        yield from uses_through(user.result, views) if user.name in views else [(user, position)]
