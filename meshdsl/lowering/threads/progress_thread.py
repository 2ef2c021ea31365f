"""Run overlapped exchanges on a progress thread, from their calls to the call of their `.finish` function.

MPI makes progress only while it is called, and a kernel in BLAS can't stop to call it.
"""

from mlir import ir
from mlir.dialects import llvm

from meshdsl.lowering.rtlib.linking import entry_function
from meshdsl.lowering.utils.aliasing import root
from meshdsl.lowering.utils.closures import Closure
from meshdsl.lowering.utils.outlining import outline
from meshdsl.mlir.attributes import EXCHANGE, FINISHES
from meshdsl.mlir.build import mark
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.control import execute_region
from meshdsl.mlir.rewrite import replace_op, substitute
from meshdsl.mlir.traversal import body, callee, calls_to, is_one_of, is_within, nested, ops_between

IN_FLIGHT = "meshdsl.in_flight"
"""Marks the call of an exchange that may run asynchronously, until the next `.finish`."""

_BETWEEN_CALLS = ("arith", "memref.alloc", "memref.cast", "memref.dim", "func.call")


def allow_overlap(module: ir.Operation) -> None:
    """Run this on buffers. An exchange whose array is copied before its `.finish` stays synchronous."""
    functions, started = ir.SymbolTable(module), list[ir.Operation]()
    for call in nested(entry_function(module), "func.call"):
        marks = callee(functions, call).attributes
        if EXCHANGE in marks:
            started.append(call)
        elif FINISHES in marks:
            calls = started[-marks[FINISHES].value :]
            returned = {root(x, ["memref.cast"]) for x in call.operands}
            passed = {root(x, ["memref.cast"]) for each in calls for x in each.operands}
            if _are_adjacent(calls) and passed <= returned:
                for each in calls:
                    mark(each, IN_FLIGHT)


def outline_async_exchanges(module: ir.Operation) -> bool:
    """Returns whether there are any."""
    functions, started, count = ir.SymbolTable(module), list[ir.Operation](), 0
    for call in nested(entry_function(module), "func.call"):
        if IN_FLIGHT in call.attributes:
            started.append(call)
        elif started and FINISHES in callee(functions, call).attributes:
            for op in ops_between(started[-1], call):
                _insert_yields(module, op)
            _start_on_thread(module, started, f"meshdsl_async_{count}")
            with ir.InsertionPoint(call):
                call_external(module, "meshdsl_join_progress_thread", [])
            started, count = [], count + 1
    for call in calls_to(module, "meshdsl_wait") if count else ():
        with ir.InsertionPoint(call), call.location:
            replace_op(call, call_external(module, "meshdsl_wait_with_backoff", list(call.operands)))
    return count > 0


def _are_adjacent(calls: list[ir.Operation]) -> bool:
    """Whether the first call can be delayed to the last, so that all start together."""
    between = ops_between(calls[0], calls[-1]) if len(calls) > 1 else ()
    return not any(each.results for each in calls) and all(
        op in calls if op.name == "func.call" else is_one_of(op, *_BETWEEN_CALLS) for op in between
    )


def _insert_yields(module: ir.Operation, kernel: ir.Operation) -> None:
    """Yields the core in each loop over rows or tiles, that is, around another loop or a call."""
    for op in (kernel, *nested(kernel, "func.call", "scf.for")):
        if op.name == "func.call":
            for loop in nested(callee(ir.SymbolTable(module), op), "scf.for"):
                if not is_within(loop, "scf.for") and nested(loop, "scf.for"):
                    _yield_in(module, loop)
        elif op.name == "scf.for" and nested(op, "func.call"):
            _yield_in(module, op)


def _yield_in(module: ir.Operation, loop: ir.Operation) -> None:
    with ir.InsertionPoint.at_block_begin(body(loop)):
        call_external(module, "meshdsl_yield_core", [])


def _start_on_thread(module: ir.Operation, calls: list[ir.Operation], name: str) -> None:
    with ir.InsertionPoint.after(calls[-1]):
        region = execute_region(*calls)
    closure, pointer = Closure(region), llvm.PointerType.get()
    with ir.InsertionPoint(region):
        arguments = [llvm.mlir_addressof(pointer, name), closure.pack()]
        call_external(module, "meshdsl_start_progress_thread", arguments)
    with ir.InsertionPoint(block := closure.define(name, "ptr")):
        substitute(region, closure.unpack(block.arguments[0]))
        block.append(region)
        call_external(module, "meshdsl_signal_posted", [])  # A rank may have had nothing to wait for.
        llvm.ReturnOp(arg=llvm.mlir_zero(pointer))
    outline(module, region, f"{name}.exchanges", noalias=False)
