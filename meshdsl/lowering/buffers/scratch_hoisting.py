"""Lend the exchanges inside a loop their scratch, so that they don't allocate it in every step."""

from collections import defaultdict
from functools import reduce

from mlir import ir
from mlir.dialects import arith, func, memref

from meshdsl.lowering.buffers.hoisting import release_of
from meshdsl.lowering.support.linking import entry_function
from meshdsl.lowering.threads.background import IN_FLIGHT
from meshdsl.mlir.indices import DYNAMIC, index
from meshdsl.mlir.marks import EXCHANGE
from meshdsl.mlir.memrefs import allocate
from meshdsl.mlir.rewrite import replace_op, substitute
from meshdsl.mlir.traversal import body, is_within, nested, producer


def lend_scratch(module: ir.Operation) -> None:
    """A loop's exchanges take turns with one buffer. Only one that overlaps with others has its own."""
    functions, entry = ir.SymbolTable(module), entry_function(module)
    borrowers: dict[ir.Operation, str] = {}
    for outer in [op.operation for op in body(entry).operations]:
        groups = defaultdict(list)
        for call in nested(outer, "func.call"):
            callee = functions[call.opview.callee.value].operation
            if is_within(call, "scf.for", "scf.while") and (scratch := _scratch_of(callee)):
                if callee not in borrowers:
                    borrowers[callee] = _borrowing_twin(callee)
                turn = call if IN_FLIGHT in call.attributes else scratch.result.type.element_type
                groups[turn].append((call, borrowers[callee], scratch))
        for group in groups.values():
            with ir.InsertionPoint(outer):
                size = reduce(arith.maxsi, [_size(scratch) for _, _, scratch in group])
                buffer = allocate([size], group[0][2].result.type.element_type)
            memref.DeallocOp(buffer, ip=ir.InsertionPoint.after(outer))
            for call, name, _ in group:
                _redirect(call, name, buffer)


def _scratch_of(function: ir.Operation) -> ir.Operation | None:
    """An exchange allocates nothing else."""
    allocations = nested(function, "memref.alloc") if EXCHANGE in function.attributes else []
    return next((op for op in allocations if op.parent == function and release_of(op.result)), None)


def _size(scratch: ir.Operation) -> ir.Value:
    return _recomputed(scratch.operands[0]) if scratch.operands else index(scratch.result.type.shape[0])


def _recomputed(value: ir.Value) -> ir.Value:
    """A size follows from constants and the rank alone."""
    op = producer(value)
    assert op
    operands = {each: _recomputed(each) for each in op.operands}
    substitute(copy := op.clone().operation, operands)
    return copy.result


def _borrowing_twin(function: ir.Operation) -> str:
    """The same function, with its scratch as a last argument."""
    twin = function.clone(ip=ir.InsertionPoint(function)).operation
    name, scratch = f"{function.opview.name.value}.borrowing", _scratch_of(twin)
    release = release_of(scratch.result) if scratch else None
    assert scratch and release
    type = scratch.result.type
    argument = body(twin).add_argument(ir.MemRefType.get([DYNAMIC], type.element_type), scratch.location)
    release.erase()
    replace_op(scratch, [memref.cast(type, argument, ip=ir.InsertionPoint(scratch))])
    signature = ir.FunctionType.get(
        [each.type for each in body(twin).arguments], function.opview.type.results
    )
    twin.attributes["function_type"] = ir.TypeAttr.get(signature)
    twin.attributes["sym_name"] = ir.StringAttr.get(name)
    del twin.attributes["arg_attrs"]
    return name


def _redirect(call: ir.Operation, name: str, buffer: ir.Value) -> None:
    types = [result.type for result in call.results]
    new = func.CallOp(types, name, [*call.operands, buffer], ip=ir.InsertionPoint(call))
    if IN_FLIGHT in call.attributes:
        new.attributes[IN_FLIGHT] = call.attributes[IN_FLIGHT]
    replace_op(call, new.results)
