"""Call the function of an `md.op`. It gets dense arrays, in which the dimensions of `...` are one."""

import json
from collections.abc import Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import arith, func

from meshdsl.emit.routines.building import RoutineFrame, build_routine
from meshdsl.errors import Error
from meshdsl.frontends.mlir.op_bodies import checked_body
from meshdsl.graph.routines.user_op import LibrarySymbol, MlirBody, UserRoutine
from meshdsl.mlir.attributes import IMPORT
from meshdsl.mlir.build import integer
from meshdsl.mlir.indices import Index, known, minus, times
from meshdsl.mlir.indices import index as as_value
from meshdsl.mlir.memrefs import address, dense_view, metadata
from meshdsl.tensor.ops.routines import BATCH, Term, parse_signature


@build_routine.register
def _user_routine(routine: UserRoutine, frame: RoutineFrame) -> None:
    windows = [*frame.inputs, *frame.outputs]
    try:
        terms = [term for side in parse_signature(routine.signature) for term in side]
        shapes = [_flattened(*pair) for pair in zip(terms, windows, strict=True)]
        extents = {
            loop: minus(size, halo)
            for term, shape in zip(terms, shapes, strict=True)
            for (loop, halo), size in zip(term, shape, strict=True)
        }
    except ValueError:
        raise Error("this call is damaged. Trace the function again.", frame.location) from None
    if routine.body:
        _call_body(routine.body, windows, shapes, frame)
    else:
        _call_symbol(routine, [*map(as_value, extents.values()), *map(address, windows)], frame)


def _flattened(term: Term, window: ir.Value) -> list[Index]:
    sizes, loops = metadata(window).sizes, [each.loop for each in term]
    if BATCH not in loops:
        return sizes if term else []
    first = loops.index(BATCH)
    end = first + len(sizes) - len(term) + 1
    return [*sizes[:first], reduce(times, sizes[first:end], 1), *sizes[end:]]


def _call_body(
    body: MlirBody, windows: Sequence[ir.Value], shapes: Sequence[Sequence[Index]], frame: RoutineFrame
) -> None:
    elements = [str(each.type.element_type) for each in windows]
    source = checked_body(body, [list(map(known, shape)) for shape in shapes], elements)
    callee = frame.functions.import_source(source.module, body.entry)
    types = callee.attributes["function_type"].value.inputs
    func.CallOp([], callee.attributes["sym_name"].value, list(map(dense_view, windows, shapes, types)))


def _call_symbol(routine: UserRoutine, arguments: Sequence[ir.Value], frame: RoutineFrame) -> None:
    """Under a name of its own, since another library may have the same symbol."""
    library, symbol, failure = routine.native or LibrarySymbol("", "")
    name = frame.functions.unique(f"meshdsl_op_{routine.label}")
    returned = frame.call_external(name, arguments, [] if failure is None else [integer(32)])
    data = json.dumps([routine.label, library, symbol, frame.location.file, frame.location.line])
    ir.SymbolTable(frame.functions.module.operation)[name].attributes[IMPORT] = ir.StringAttr.get(data)
    for status in returned:
        is_zero = arith.cmpi(arith.CmpIPredicate.eq, status, arith.constant(status.type, 0))
        frame.check(is_zero, f"{routine.label} fails: {failure}")
