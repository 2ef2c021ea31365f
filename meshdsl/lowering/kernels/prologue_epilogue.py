"""Find the ops to fuse with a kernel on memrefs: the one that initialises its output, and its consumer."""

from mlir import ir

from meshdsl.lowering.utils.aliasing import VIEWS, may_alias
from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.mlir.traversal import is_one_of, ops_after, ops_between, producer, users

_WITHOUT_EFFECT = (
    "arith",
    "affine.apply",
    "affine.min",
    "memref.dim",
    "memref.extract_strided_metadata",
    "memref.get_global",
    "memref.alloc",
    "memref.dealloc",
    *VIEWS,
)


def has_effect(op: ir.Operation) -> bool:
    """Whether it may read or write an element."""
    return not is_one_of(op, *_WITHOUT_EFFECT)


def next_effect(op: ir.Operation) -> ir.Operation | None:
    return next(filter(has_effect, ops_after(op)), None)


def constant_fill_before(op: LinalgOp) -> ir.Operation | None:
    """The `linalg.fill` that sets the result to a constant just before."""
    writer = _writer_before(op)
    if writer is None or writer.op.name != "linalg.fill":
        return None
    value, result = writer.op.operands
    return writer.op if producer(value, "arith.constant") and value.type == result.type.element_type else None


def zero_fill_before(op: LinalgOp) -> ir.Operation | None:
    fill = constant_fill_before(op)
    return fill if fill and fill.operands[0].owner.attributes["value"].value == 0 else None


def prologue_of(op: LinalgOp, epilogue: LinalgOp | None) -> LinalgOp | None:
    """The elementwise op that initialises the result just before, if it can do so block by block."""
    writer, result = _writer_before(op), op.outputs[0].value
    if writer is None or not _can_run_by_blocks(writer, result):
        return None
    return None if epilogue and _may_overwrite_inputs(epilogue, writer, result) else writer


def _writer_before(op: LinalgOp) -> LinalgOp | None:
    result = op.outputs[0].value
    writers = (each for each in map(LinalgOp.of, users(result)) if each and each.outputs[0].value == result)
    return next((each for each in writers if (after := next_effect(each.op)) and after == op.op), None)


def epilogue_of(op: LinalgOp) -> LinalgOp | None:
    """The elementwise op that reads the result next, if it can run on each finished block."""
    consumer, result = LinalgOp.of(next_effect(op.op)), op.outputs[0].value
    if consumer is None or not _can_run_by_blocks(consumer, result):
        return None
    return None if _may_overwrite_inputs(consumer, op, result) else consumer


def _may_overwrite_inputs(epilogue: LinalgOp, earlier: LinalgOp, result: ir.Value) -> bool:
    written = [each.value for each in epilogue.outputs if each.value != result]
    return any(may_alias(x, each.value) for x in written for each in earlier.inputs)


def _can_run_by_blocks(op: LinalgOp, result: ir.Value) -> bool:
    """Whether each iteration touches its own element of the result, and no other."""
    maps = {each.map for each in op.accesses if each.value == result}
    return (
        op.is_elementwise
        and not op.may_overlap
        and op.has_only("arith", "math")
        and [each.is_permutation for each in maps] == [True]
        and all(each.is_linear for each in op.accesses)
        and not any(may_alias(each.value, result) for each in op.accesses if each.value != result)
    )


def delay_deallocs(first: ir.Operation, last: ir.Operation) -> None:
    """Moves the deallocations between two ops after the last, so that the ops can be fused."""
    for each in ops_between(first, last):
        if each.name == "memref.dealloc":
            each.move_after(last)
