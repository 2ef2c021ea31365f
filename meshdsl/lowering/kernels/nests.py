"""Tell LLVM what it can't know of a nest's loops: that their arrays are distinct, and which sums are free."""

from mlir import ir

from meshdsl.lowering.building.outlining import captured_values, outline
from meshdsl.lowering.kernels.shadows import stays_at_one_element, widen_sums
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.sums import accumulation, free_order
from meshdsl.mlir.marks import LONG_SUMS, NEST
from meshdsl.mlir.traversal import body, is_inside, is_one_of, nested, producer, users


def lower_nests(module: ir.Operation) -> None:
    for function in nested(module, "func.func"):
        if NEST not in function.attributes:
            continue
        for store in nested(function, "memref.store"):
            free_order(_accumulation(store))
        if LONG_SUMS in function.attributes and floats.may_widen(module):
            widen_sums(function)
        name = function.attributes["sym_name"].value
        for number, op in enumerate([each.operation for each in body(function).operations]):
            if (
                is_one_of(op, "scf")
                and _has_distinct_buffers(op)
                and not (op.results or nested(op, "linalg"))
            ):
                outline(module, op, f"{name}.loops{number}", noalias=True)


def _has_distinct_buffers(op: ir.Operation) -> bool:
    """Bufferization never passes a buffer that a function writes as two of its arguments."""
    buffers = [value for value in captured_values(op) if isinstance(value.type, ir.MemRefType)]
    return all(not producer(each) or producer(each, "memref.alloc", "memref.alloca") for each in buffers)


def _accumulation(store: ir.Operation) -> list[ir.Operation]:
    """The additions, or the multiplications, that lead from a loop's total to this store of it."""
    loop, (_, buffer, *indices) = store.parent, store.operands
    if not stays_at_one_element(store):
        return []
    others = [op for op in users(buffer) if op != store and is_inside(op, loop)]
    if len(others) != 1 or others[0].name != "memref.load" or list(others[0].operands) != [buffer, *indices]:
        return []
    return accumulation(others[0].result, store)
