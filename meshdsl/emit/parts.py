"""Group a long block's ops into parts. A match walks its whole scope, so that keeps the script linear."""

from collections.abc import Iterable, Sequence
from itertools import count, takewhile

from mlir import ir
from mlir.dialects import scf

from meshdsl.mlir.traversal import ancestors, blocks, ops_in, uses_outside
from meshdsl.schedule.script.statements import PART, Subject
from meshdsl.schedule.script.writer import Parts

_OPS_IN_A_PART = 128
_NUMBER = Subject(PART, None).attribute


def group_into_parts(regions: Iterable[ir.Operation]) -> None:
    """In the blocks of these ops. A part is an `scf.execute_region` with a number."""
    numbers = count(1)
    for block in [block for op in regions for block in blocks(op)]:
        if len(ops := ops_in(block)[:-1]) > 2 * _OPS_IN_A_PART:
            for start in range(0, len(ops), _OPS_IN_A_PART):
                part = _wrap(ops[start : start + _OPS_IN_A_PART])
                part.attributes[_NUMBER] = ir.Attribute.parse(str(next(numbers)))


def common_parts(ops: Sequence[ir.Operation]) -> Parts:
    """Those that hold all of these ops."""
    paths = (
        [x.attributes[_NUMBER].value for x in ancestors(op) if _NUMBER in x.attributes][::-1] for op in ops
    )
    levels = takewhile(lambda numbers: len(set(numbers)) == 1, zip(*paths, strict=False))
    return tuple(numbers[0] for numbers in levels)


def _wrap(ops: Sequence[ir.Operation]) -> ir.Operation:
    members = set(ops)
    outside = {result: uses for op in ops for result in op.results if (uses := uses_outside(result, members))}
    part = scf.ExecuteRegionOp([each.type for each in outside], ip=ir.InsertionPoint(ops[0])).operation
    end = scf.YieldOp(list(outside), ip=ir.InsertionPoint(part.regions[0].blocks.append()))
    for op in ops:
        op.move_before(end)
    for result, uses in zip(part.results, outside.values(), strict=True):
        for user, position in uses:
            user.operands[position] = result
    return part
