"""Instrument the exchanges of a profiled program with calls to `probes.mlir`."""

from mlir import ir
from mlir.dialects import arith

from meshdsl.mlir.attributes import EXCHANGE
from meshdsl.mlir.build import integer
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.traversal import body, calls_to, marked, nested


def insert_probes(module: ir.Operation) -> int:
    """Returns the number of records that the program writes to."""
    functions = marked(module, "func.func", EXCHANGE)
    for function in functions:
        with ir.InsertionPoint.at_block_begin(body(function)):
            number = arith.constant(integer(64), function.attributes[EXCHANGE].value)
            call_external(module, "meshdsl_begin_exchange", [number])
        for last in nested(function, "func.return"):
            with ir.InsertionPoint(last):
                call_external(module, "meshdsl_end_exchange", [])
    for call in calls_to(module, "meshdsl_isend"):
        with ir.InsertionPoint(call):
            call_external(module, "meshdsl_count_bytes", [call.operands[1]])
    return max((int(each.attributes[EXCHANGE].value) + 1 for each in functions), default=0)
