"""Lower each linalg op and each copy on memrefs: to BLAS if it can take it, otherwise to loops."""

from mlir import ir

from meshdsl.lowering.building.outlining import outline
from meshdsl.lowering.building.structured import MAY_OVERLAP, Structured, structured_ops
from meshdsl.lowering.kernels.loops import START, expand, has_window
from meshdsl.lowering.kernels.merging import merge_rows
from meshdsl.lowering.kernels.neighbours import constant_fill_before
from meshdsl.lowering.kernels.transposes import crossing_loop, expand_in_tiles
from meshdsl.lowering.products.blas import call_blas
from meshdsl.lowering.scalars import floats
from meshdsl.mlir.build import copy_into, mark
from meshdsl.mlir.traversal import body, nested


def mark_memref_kernels(module: ir.Operation) -> None:
    """Run this before bufferization, which proves the operands of all other kernels independent."""
    for op in structured_ops(module):
        if not op.op.results:
            mark(op.op, MAY_OVERLAP)


def lower_copies(module: ir.Operation) -> None:
    """Upstream copies all but static, contiguous memrefs element by element. LLVM makes rows `memcpy`."""
    for copy in nested(module, "memref.copy"):
        if all(isinstance(each.type, ir.MemRefType) for each in copy.operands):
            with ir.InsertionPoint(copy), copy.location:
                copy_into(*copy.operands)
            copy.erase()


def lower_to_blas(module: ir.Operation) -> None:
    if not floats.allowed(module, floats.REASSOCIATE, floats.CONTRACT):
        return
    for op in structured_ops(module):
        if op.op.name != "linalg.fill" and not op.may_overlap:
            call_blas(module, op)


def vectorise(module: ir.Operation) -> None:
    _take_fills_of_windows(module)
    for number, op in enumerate(structured_ops(module), len(body(module).operations)):
        if op.may_overlap or not op.loops:
            expand(op, reorder=False)
            continue
        # An elementwise op may write where it reads. With one output, that store follows the loads.
        noalias = len(op.outputs) == 1 or bool(op.reductions)
        outline(module, op.op, f"meshdsl_kernel_{number}", noalias=noalias)
        moved = Structured.cast(op.op)
        if (crossing := crossing_loop(moved)) is not None:
            expand_in_tiles(moved, crossing)
        else:
            expand(merge_rows(moved), reorder=True)


def _take_fills_of_windows(module: ir.Operation) -> None:
    """An op that writes each element once can start from a constant, in place of a fill with it."""
    for op in structured_ops(module):
        is_candidate = len(op.outputs) == 1 and not op.may_overlap and op.reductions
        if is_candidate and op.outputs[0].is_plain and has_window(op) and (found := constant_fill_before(op)):
            op.op.attributes[START] = found.value
            found.fill.erase()


def lower_plainly(module: ir.Operation) -> None:
    """For whatever the script has left."""
    lower_copies(module)
    for op in structured_ops(module):
        expand(op, reorder=False)
