"""Bufferize a long run of updates to one array in segments, each of which is a function for that time.

Upstream's analysis compares each read of an array with each write, again for each op. Its time grows with the
cube of the run's length, but it sees a call as one read and one write.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from mlir import ir
from mlir.dialects import func, tensor

from meshdsl.lowering.rtlib.linking import entry_function
from meshdsl.lowering.tensors.alias_sets import VIEWS, AliasSets
from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.lowering.utils.outlining import captured_values
from meshdsl.mlir.attributes import PREFIX
from meshdsl.mlir.build import mark
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.rewrite import inline, replace_op, substitute
from meshdsl.mlir.stage import run_upstream
from meshdsl.mlir.traversal import (
    ancestor_in,
    blocks,
    body,
    is_one_of,
    marked,
    module_of,
    nested,
    ops_in,
    producer,
    uses_outside,
    uses_through,
)

_SEGMENT = f"{PREFIX}segment"
_WEIGHT_OF_A_SEGMENT = 40
"""In updates of one whole array. A block of up to twice that stays whole."""
_WEIGHT_OF_A_WINDOW = 8
"""Its update comes with slices, each of which is a read to analyse."""
_WEIGHT_OF_A_CALL = 3
"""Each question about it looks its function up."""
_REMATERIALISED = (*VIEWS, "tensor.empty", "arith.constant")
"""As an argument, a window would have to be dense, and an empty tensor could not be eliminated."""


def outline_segments(module: ir.Operation) -> None:
    entry, names = entry_function(module), (f"meshdsl_segment_{number}" for number in count())
    for block in [block for op in (*nested(entry, "scf"), entry) for block in blocks(op)]:
        # The calls of many segments are a long run again.
        while segments := _segments(module, block):
            _read_inserted_windows(block, segments)
            for ops in reversed(segments):
                _outline(module, ops, next(names))


def inline_segments(module: ir.Operation) -> None:
    functions = {op.opview.name.value: op for op in marked(module, "func.func", _SEGMENT)}
    if not functions:
        return
    for call in nested(module, "func.call"):
        if function := functions.get(call.opview.callee.value):
            with ir.InsertionPoint(call):
                replace_op(call, inline(body(function), list(call.operands)))
            function.erase()
    run_upstream(module, "canonicalize", "cse", "canonicalize")


def _segments(module: ir.Operation, block: ir.Block) -> list[list[ir.Operation]]:
    """Runs of ops that each update one array several times. There are none unless some array has many."""
    ops = ops_in(block)[:-1]
    if sum(map(_weight, ops)) <= 2 * _WEIGHT_OF_A_SEGMENT:
        return []
    aliases = AliasSets(module)
    results = (result for op in ops for result in op.results)
    origins = {each: origin for each in results if (origin := aliases.settled_origin(each)) != each}
    updates = [{origins[each]: _weight(op) for each in op.results if each in origins} for op in ops]
    totals = Counter[ir.Value]()
    for each in updates:
        totals.update(each)
    long = {array for array, total in totals.items() if total > 2 * _WEIGHT_OF_A_SEGMENT}
    segments, start, totals = [], 0, Counter()
    joined = set(_inside_window_updates(ops, aliases))
    for at, op in enumerate(ops if long else ()):
        totals.update({array: weight for array, weight in updates[at].items() if array in long})
        if _must_stay(op):
            start, totals = at + 1, Counter()
        elif at not in joined and max(totals.values(), default=0) >= _WEIGHT_OF_A_SEGMENT:
            segments.append(ops[start : at + 1])
            start, totals = at + 1, Counter()
    return segments


def _weight(op: ir.Operation) -> int:
    if op.name == "tensor.insert_slice" or _SEGMENT in op.attributes:
        return _WEIGHT_OF_A_WINDOW
    return _WEIGHT_OF_A_CALL if op.name == "func.call" else int(is_one_of(op, "linalg", "scf"))


def _inside_window_updates(ops: Sequence[ir.Operation], aliases: AliasSets) -> Iterator[int]:
    """The positions after which a value is under way that can be computed where it will be inserted."""
    positions = {op: at for at, op in enumerate(ops)}
    for at, op in enumerate(ops):
        if op.name == "tensor.insert_slice" and (first := aliases.first_write(op.operands[0])):
            yield from range(positions.get(first[0], at), at)


def _read_inserted_windows(block: ir.Block, segments: Sequence[list[ir.Operation]]) -> None:
    """Later users of an updated window take it from its array. A function would return a dense copy of it."""
    aliases = AliasSets(module_of(block.owner.operation))
    for ops in segments:
        members = set(ops)
        for op in ops:
            if op.name != "tensor.insert_slice":
                continue
            if not producer(aliases.origin(window := op.operands[0]), "tensor.extract_slice"):
                continue
            outside = ((ancestor_in(block, use[0]), use) for use in uses_outside(window, members))
            if later := [use for user, use in outside if user and op.is_before_in_block(user)]:
                view = op.opview
                with ir.InsertionPoint.after(ops[-1]), op.location:
                    dynamic = view.offsets, view.sizes, view.strides
                    static = view.static_offsets, view.static_sizes, view.static_strides
                    again = tensor.extract_slice(window.type, op.result, *dynamic, *static)
                for user, position in later:
                    user.operands[position] = again


def _must_stay(op: ir.Operation) -> bool:
    """Across a call, the analysis would lose track of which tensors are the caller's buffers."""
    return any(is_one_of(x, "bufferization") or any(map(is_memref, x.results)) for x in (op, *nested(op)))


def _outline(module: ir.Operation, ops: Sequence[ir.Operation], name: str) -> None:
    last = ops[-1]
    ops = _with_own_windows(ops)
    members = set(ops)
    captured = dict.fromkeys(value for op in ops for value in captured_values(op))
    passed = [value for value in captured if producer(value) not in members]
    escaping = {value: uses for op in ops for value in op.results if (uses := uses_outside(value, members))}
    types = [each.type for each in passed], [each.type for each in escaping]
    function = func.FuncOp(name, types, visibility="private", ip=ir.InsertionPoint(body(module)))
    function.arg_attrs = [
        ir.DictAttr.get({"bufferization.writable": ir.BoolAttr.get(False)} if _must_survive(x, last) else {})
        for x in passed
    ]
    call = func.CallOp(types[1], name, passed, ip=ir.InsertionPoint.after(last)).operation
    for each in (function.operation, call):
        mark(each, _SEGMENT)
    for result, uses in zip(call.results, escaping.values(), strict=True):
        for user, position in uses:
            user.operands[position] = result
    end = func.ReturnOp(list(escaping), ip=ir.InsertionPoint(block := function.add_entry_block()))
    for op in ops:
        op.move_before(end)
    substitute(function.operation, dict(zip(passed, block.arguments, strict=True)))


def _with_own_windows(ops: Sequence[ir.Operation]) -> list[ir.Operation]:
    """The ops and copies of the windows that they share with others, on whichever side those were taken."""
    members, end = set(ops), ops[-1]
    for op in reversed(ops):
        if op.name in _REMATERIALISED and (uses := uses_outside(op.result, members)):
            copy = op.clone(ip=ir.InsertionPoint.after(end)).result
            for user, position in uses:
                user.operands[position] = copy
    copies: dict[ir.Value, ir.Value] = {}

    def copy_windows_of(user: ir.Operation) -> None:
        for value in captured_values(user):
            if value not in copies and (op := producer(value, *_REMATERIALISED)) and op not in members:
                copy_windows_of(copy := op.clone(ip=False).operation)
                ir.InsertionPoint(ops[0]).insert(copy)
                copies[value] = copy.result
        substitute(user, copies)

    for op in ops:
        copy_windows_of(op)
    return [*(each.owner.operation for each in copies.values()), *ops]


def _must_survive(value: ir.Value, last: ir.Operation) -> bool:
    """Whether a segment that ends in `last` may not overwrite it. The caller would copy all of it first."""
    if not isinstance(value.type, ir.RankedTensorType):
        return False
    source = producer(value)
    if source and source.name == "bufferization.to_tensor" and "writable" not in source.attributes:
        return True
    if (source.block if source else value.owner) != last.block:
        return not is_one_of(last.parent, "scf.if")
    readers = (user for user, at in uses_through(value, VIEWS) if _reads(user, at))
    return any(
        last.is_before_in_block(each) for each in filter(None, (ancestor_in(last.block, x) for x in readers))
    )


def _reads(op: ir.Operation, position: int) -> bool:
    structured = LinalgOp.of(op)
    return structured.reads(position) if structured else op.name != "tensor.dim"
