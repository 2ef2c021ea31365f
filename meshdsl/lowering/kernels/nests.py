"""Tell LLVM that a nest's arrays don't alias, and which of its sums may be reordered."""

from mlir import ir

from meshdsl.lowering.kernels.wide_sums import has_invariant_address, widen_sums
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.sums import allow_reassociation, reduction_chain
from meshdsl.lowering.utils.outlining import captured_memrefs, outline
from meshdsl.mlir.attributes import LONG_SUMS, NEST
from meshdsl.mlir.traversal import body, is_inside, is_one_of, marked, nested, ops_in, producer, users


def lower_nests(module: ir.Operation) -> None:
    for function in marked(module, "func.func", NEST):
        for store in nested(function, "memref.store"):
            allow_reassociation(_accumulation(store))
        if LONG_SUMS in function.attributes and floats.may_widen(module):
            widen_sums(function)
        name = function.attributes["sym_name"].value
        for number, op in enumerate(ops_in(body(function))):
            is_loop_code = is_one_of(op, "scf") and not op.results and not nested(op, "linalg")
            if is_loop_code and _has_distinct_buffers(op):
                outline(module, op, f"{name}.loops{number}", noalias=True)


def _has_distinct_buffers(op: ir.Operation) -> bool:
    """Bufferization never passes a buffer that a function writes as two of its arguments."""
    buffers = captured_memrefs(op)
    return all(not producer(each) or producer(each, "memref.alloc", "memref.alloca") for each in buffers)


def _accumulation(store: ir.Operation) -> list[ir.Operation]:
    """The chain of additions or multiplications from the load of an accumulator to this store of it."""
    loop, (_, buffer, *indices) = store.parent, store.operands
    if not has_invariant_address(store):
        return []
    others = [op for op in users(buffer) if op != store and is_inside(op, loop)]
    if len(others) != 1 or others[0].name != "memref.load" or list(others[0].operands) != [buffer, *indices]:
        return []
    return reduction_chain(others[0].result, store)
