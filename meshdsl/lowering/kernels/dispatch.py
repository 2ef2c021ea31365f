"""The passes that lower linalg ops and copies on memrefs, to BLAS calls or to loops."""

from mlir import ir

from meshdsl.lowering.kernels.loop_collapsing import collapse_inner_loops
from meshdsl.lowering.kernels.loops import INITIAL_VALUE, has_short_window, lower_to_loop_nest
from meshdsl.lowering.kernels.prologue_epilogue import constant_fill_before
from meshdsl.lowering.kernels.tiny_kernels import is_tiny
from meshdsl.lowering.kernels.transposes import expand_in_tiles, transposed_loop
from meshdsl.lowering.products.blas import call_blas
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.utils.deduplication import merge_equal_functions
from meshdsl.lowering.utils.linalg_ops import MAY_OVERLAP, linalg_ops
from meshdsl.lowering.utils.outlining import outline
from meshdsl.mlir.attributes import KERNEL, PIECE
from meshdsl.mlir.build import copy_into, mark
from meshdsl.mlir.calls import add_llvm_attribute
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.traversal import body, constant_of, nested


def mark_memref_kernels(module: ir.Operation) -> None:
    """Run this before bufferization, which proves the operands of all other kernels independent."""
    for op in linalg_ops(module):
        if not op.op.results:
            mark(op.op, MAY_OVERLAP)


def lower_copies(module: ir.Operation) -> None:
    """Upstream copies all but static, contiguous memrefs element by element. LLVM makes rows `memcpy`."""
    for copy in nested(module, "memref.copy"):
        if all(map(is_memref, copy.operands)):
            with ir.InsertionPoint(copy), copy.location:
                copy_into(*copy.operands)
            copy.erase()


def lower_to_blas(module: ir.Operation) -> None:
    if not floats.allowed(module, floats.REASSOCIATE, floats.CONTRACT):
        return
    for op in linalg_ops(module):
        if op.op.name != "linalg.fill" and not op.may_overlap:
            call_blas(module, op)


def vectorise(module: ir.Operation) -> None:
    """Outlines each linalg op with `noalias` arguments, as a loop nest that suits LLVM's vectoriser."""
    _absorb_fills(module)
    symbols, functions = ir.SymbolTable(module), []
    for number, op in enumerate(linalg_ops(module), len(body(module).operations)):
        if op.may_overlap or not op.loops:
            lower_to_loop_nest(op, reorder=False)
            continue
        # An elementwise op may write where it reads. With one output, that store follows the loads.
        noalias = len(op.outputs) == 1 or bool(op.reductions)
        tiny = is_tiny(op, symbols)
        functions.append(outline(module, op.op, f"meshdsl_kernel_{number}", noalias=noalias))
        if tiny:
            add_llvm_attribute(functions[-1], "optsize")
        for label in (KERNEL, PIECE):
            if label in op.op.attributes:
                del op.op.attributes[label]
    for function in merge_equal_functions(module, functions):
        (op,) = linalg_ops(function)
        if (transposed := transposed_loop(op)) is not None:
            expand_in_tiles(op, transposed)
        else:
            lower_to_loop_nest(collapse_inner_loops(op), reorder=True)


def _absorb_fills(module: ir.Operation) -> None:
    """An op that writes each element once can start from a constant, in place of a fill with it."""
    for op in linalg_ops(module):
        if len(op.outputs) != 1 or op.may_overlap or not op.outputs[0].is_projected_permutation:
            continue
        if has_short_window(op) and (fill := constant_fill_before(op)):
            op.op.attributes[INITIAL_VALUE] = constant_of(fill.operands[0])
            fill.erase()


def lower_remaining_kernels(module: ir.Operation) -> None:
    """Lowers whatever the script has left, to loops in their original order."""
    lower_copies(module)
    for op in linalg_ops(module):
        lower_to_loop_nest(op, reorder=False)
