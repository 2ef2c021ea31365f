"""Rewrite each update of a running sum as a plain addition, which later passes match."""

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.sums import added_term
from meshdsl.lowering.utils.linalg_ops import linalg_ops
from meshdsl.mlir.rewrite import replace_op
from meshdsl.mlir.traversal import body, producer, users

_NEUTRAL = {"arith.addf": -0.0, "arith.subf": 0.0}
"""The identities, which keep even a zero's sign."""


def simplify_sums(module: ir.Operation) -> None:
    may_split = floats.allowed(module, floats.REASSOCIATE, floats.CONTRACT)
    for op in linalg_ops(module):
        block = body(op.op)
        for number, total in enumerate(op.output_arguments if op.reductions else []):
            update = producer(op.yielded[number])
            if update is None or update.block != block:
                continue
            with ir.InsertionPoint(update), update.location:
                if update.name == "arith.select":
                    _sink_select(update, total)
                elif update.name == "math.fma" and may_split and update.operands[2] == total:
                    left, right, _ = update.operands
                    replace_op(update, [arith.addf(total, arith.mulf(left, right))])


def _sink_select(choice: ir.Operation, total: ir.Value) -> None:
    """`c ? total + x : total` is `total + (c ? x : 0)`."""
    condition, *options = choice.operands
    changed = [each for each in options if each != total]
    step = producer(changed[0], *_NEUTRAL) if len(changed) == 1 else None
    if step is None or users(step.result) != [choice]:
        return
    if (term := added_term(step, total)) is not None:
        neutral = arith.constant(total.type, _NEUTRAL[step.name])
        chosen = arith.select(condition, *(neutral if each == total else term for each in options))
        replace_op(choice, [(arith.addf if step.name == "arith.addf" else arith.subf)(total, chosen)])
        step.erase()
