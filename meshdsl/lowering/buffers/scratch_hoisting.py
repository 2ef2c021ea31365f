"""Hoist the scratch buffers of exchanges out of loops, by passing them as arguments."""

from collections import defaultdict
from functools import reduce

from mlir import ir
from mlir.dialects import arith, func, memref

from meshdsl.lowering.buffers.hoisting import dealloc_of
from meshdsl.lowering.rtlib.linking import entry_function
from meshdsl.lowering.threads.progress_thread import IN_FLIGHT
from meshdsl.mlir.attributes import EXCHANGE
from meshdsl.mlir.indices import DYNAMIC, index
from meshdsl.mlir.memrefs import allocate
from meshdsl.mlir.rewrite import replace_op, set_signature, substitute
from meshdsl.mlir.traversal import body, callee, is_within, nested, ops_in, producer


def hoist_exchange_scratch(module: ir.Operation) -> None:
    """A loop's exchanges share one buffer for each type. An asynchronous one gets its own."""
    functions, entry = ir.SymbolTable(module), entry_function(module)
    clones: dict[ir.Operation, str] = {}
    for outer in ops_in(body(entry)):
        groups = defaultdict(list)
        for call in nested(outer, "func.call"):
            function = callee(functions, call)
            if is_within(call, "scf.for", "scf.while") and (scratch := _scratch_of(function)):
                if function not in clones:
                    clones[function] = _clone_with_scratch_argument(function)
                key = call if IN_FLIGHT in call.attributes else scratch.result.type.element_type
                groups[key].append((call, clones[function], scratch))
        for group in groups.values():
            with ir.InsertionPoint(outer):
                size = reduce(arith.maxsi, [_size(scratch) for _, _, scratch in group])
                buffer = allocate([size], group[0][2].result.type.element_type)
            memref.DeallocOp(buffer, ip=ir.InsertionPoint.after(outer))
            for call, name, _ in group:
                _redirect(call, name, buffer)
    called = {call.opview.callee.value for call in nested(module, "func.call")} if clones else set()
    for function in clones:
        if function.opview.name.value not in called:
            function.erase()


def _scratch_of(function: ir.Operation) -> ir.Operation | None:
    """The allocation of an exchange's scratch. One that computes its messages has several, of any size."""
    allocations = nested(function, "memref.alloc") if EXCHANGE in function.attributes else []
    if len(allocations) != 1:
        return None
    return allocations[0] if allocations[0].parent == function and dealloc_of(allocations[0].result) else None


def _size(scratch: ir.Operation) -> ir.Value:
    return _recomputed(scratch.operands[0]) if scratch.operands else index(scratch.result.type.shape[0])


def _recomputed(value: ir.Value) -> ir.Value:
    """Clones the ops that compute a size, which depends only on constants and the rank."""
    op = producer(value)
    assert op
    operands = {each: _recomputed(each) for each in op.operands}
    substitute(copy := op.clone().operation, operands)
    return copy.result


def _clone_with_scratch_argument(function: ir.Operation) -> str:
    """Returns the name of a clone that takes its scratch as a last argument."""
    clone = function.clone(ip=ir.InsertionPoint(function)).operation
    name, scratch = f"{function.opview.name.value}.with_scratch", _scratch_of(clone)
    dealloc = dealloc_of(scratch.result) if scratch else None
    assert scratch and dealloc
    type = scratch.result.type
    argument = body(clone).add_argument(ir.MemRefType.get([DYNAMIC], type.element_type), scratch.location)
    dealloc.erase()
    replace_op(scratch, [memref.cast(type, argument, ip=ir.InsertionPoint(scratch))])
    set_signature(clone, [each.type for each in body(clone).arguments], function.opview.type.results)
    clone.attributes["sym_name"] = ir.StringAttr.get(name)
    del clone.attributes["arg_attrs"]
    return name


def _redirect(call: ir.Operation, name: str, buffer: ir.Value) -> None:
    types = [result.type for result in call.results]
    new = func.CallOp(types, name, [*call.operands, buffer], ip=ir.InsertionPoint(call))
    if IN_FLIGHT in call.attributes:
        new.attributes[IN_FLIGHT] = call.attributes[IN_FLIGHT]
    replace_op(call, new.results)
