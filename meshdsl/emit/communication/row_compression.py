"""Compress a message to a flag for each row, followed by the rows that are not all the sum's identity."""

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.graph.analysis.reductions import addition, identity
from meshdsl.mlir.control import each_branch, for_loop
from meshdsl.mlir.indices import index, is_nonzero
from meshdsl.mlir.scalars import Scope


def longest(run: ir.Value, width: int) -> ir.Value:
    """The length of a message that leaves out no row."""
    return arith.addi(memref.dim(run, index(0)), _rows(run, width))


def compress(run: ir.Value, message: ir.Value, width: int) -> ir.Value:
    """Gives the message's length."""
    empty, end = _identity(run), _cell(_rows(run, width))
    with for_loop(index(0), _rows(run, width), name="row") as row:
        # A row is written in any case, and kept only if it is not all identity.
        first, start = arith.muli(row, index(width)), memref.load(end, [])
        memref.store(empty, message, [row])
        with for_loop(index(0), index(width), name="i") as i:
            value = memref.load(run, [arith.addi(first, i)])
            memref.store(value, message, [arith.addi(start, i)])
            flag = arith.select(_differs(value, empty), value, memref.load(message, [row]))
            memref.store(flag, message, [row])
        memref.store(_after(start, message, row, width), end, [])
    return memref.load(end, [])


def expand(message: ir.Value, run: ir.Value, width: int) -> None:
    empty, end = _identity(run), _cell(_rows(run, width))
    with for_loop(index(0), _rows(run, width), name="row") as row:
        first, start = arith.muli(row, index(width)), memref.load(end, [])
        memref.store(after := _after(start, message, row, width), end, [])
        for present in each_branch(is_nonzero(arith.subi(after, start))):
            with for_loop(index(0), index(width), name="i") as i:
                value = memref.load(message, [arith.addi(start, i)]) if present else empty
                memref.store(value, run, [arith.addi(first, i)])


def _rows(run: ir.Value, width: int) -> ir.Value:
    return arith.divui(memref.dim(run, index(0)), index(width))


def _identity(run: ir.Value) -> ir.Value:
    element = str(run.type.element_type)
    return Scope()(identity(addition(element) or "", element))


def _cell(value: ir.Value) -> ir.Value:
    cell = memref.alloca(ir.MemRefType.get([], value.type), [], [])
    memref.store(value, cell, [])
    return cell


def _after(start: ir.Value, message: ir.Value, row: ir.Value, width: int) -> ir.Value:
    """Where the next row goes, if this one goes at `start` or is left out."""
    flagged = _differs(memref.load(message, [row]), _identity(message))
    return arith.select(flagged, arith.addi(start, index(width)), start)


def _differs(a: ir.Value, b: ir.Value) -> ir.Value:
    """Bit for bit, since -0.0 is the identity of a sum and 0.0 is not."""
    if isinstance(a.type, ir.FloatType):
        a, b = (arith.bitcast(ir.IntegerType.get_signless(a.type.width), each) for each in (a, b))
    return arith.cmpi(arith.CmpIPredicate.ne, a, b)
