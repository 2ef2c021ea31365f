"""Drop the unused results of a linalg op, such as the index of PyTorch's maximum."""

from mlir import ir
from mlir.dialects import linalg, ub

from meshdsl.lowering.utils.linalg_ops import LinalgOp, linalg_ops
from meshdsl.mlir.rewrite import inline
from meshdsl.mlir.traversal import body, producer, terminator, users


def drop_unread_results(module: ir.Operation) -> None:
    for listed in linalg_ops(module):
        op = LinalgOp.cast(listed.op)  # Pruning an earlier op may have replaced its operands.
        is_pure = op.has_only("arith", "math", "linalg")
        if len(op.op.results) > 1 and is_pure and 0 < len(kept := _needed(op)) < len(op.outputs):
            sized = {loop for access in op.inputs + [op.outputs[x] for x in kept] for loop in access.loops}
            if sized >= set(op.loops):
                _keep(op, kept)


def _needed(op: LinalgOp) -> list[int]:
    """The outputs that are read afterwards, and those that they are computed from."""
    block, totals, updates = body(op.op), op.output_arguments, op.yielded
    needed = {number for number, result in enumerate(op.op.results) if users(result)}
    pending, seen = [updates[number] for number in needed], set()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if value in totals:
                needed.add(totals.index(value))
                pending.append(updates[totals.index(value)])
            elif (step := producer(value)) and step.block == block:
                pending += step.operands
    return sorted(needed)


def _keep(op: LinalgOp, kept: list[int]) -> None:
    block, count = body(op.op), len(op.inputs)
    pruned = op.rebuilt(op.inputs, [op.outputs[number] for number in kept])
    arguments = dict(zip([*range(count), *(count + x for x in kept)], body(pruned).arguments, strict=True))
    with ir.InsertionPoint(body(pruned)):
        elements = [arguments.get(at) or ub.poison(each.type) for at, each in enumerate(block.arguments)]
        updates = inline(block, elements)
        linalg.YieldOp([updates[number] for number in kept])
    terminator(block).erase()
    for step in reversed(list(body(pruned).operations)):
        if step.results and not any(map(users, step.results)):
            step.erase()
    for number, result in zip(kept, pruned.results, strict=True):
        op.op.results[number].replace_all_uses_with(result)
    op.op.erase()
    for fill in dict.fromkeys(producer(each.value, "linalg.fill") for each in op.outputs):
        if fill and not users(fill.result):
            fill.erase()
