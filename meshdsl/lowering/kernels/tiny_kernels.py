"""Find the kernels that do too little to repay vectorising and unrolling, which take most of LLVM's time."""

import math

import numpy as np
from mlir import ir

from meshdsl.lowering.rtlib.linking import ENTRY
from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.mlir.indices import DYNAMIC
from meshdsl.mlir.traversal import ancestors, body, constant_of, producer

_MOST_OPERATIONS = 4096
"""A few microseconds of scalar code."""
_MOST_RUNS = 256
_TRIPS_OF_A_WHILE_LOOP = 32


def is_tiny(op: LinalgOp, symbols: ir.SymbolTable) -> bool:
    """Whether it is short on every rank, and runs seldom in one call of the program."""
    elements = (_most_elements(each.value, symbols) for each in op.accesses if each.map.is_permutation)
    iterations = min(elements, default=math.inf)
    return (
        iterations * len(body(op.op).operations) <= _MOST_OPERATIONS
        and math.prod(map(_trips, ancestors(op.op))) <= _MOST_RUNS
    )


def _trips(op: ir.Operation) -> float:
    """How often the op runs its regions."""
    match op.name:
        case "builtin.module" | "scf.if" | "scf.execute_region":
            return 1
        case "func.func" if op.opview.name.value == ENTRY:
            return 1
        case "scf.while":
            return _TRIPS_OF_A_WHILE_LOOP
        case "scf.for":
            start, stop, step = map(constant_of, op.operands[:3])
            if start is not None and stop is not None and step is not None:
                return max(1.0, float(stop.value - start.value) / max(1, int(step.value)))
    return math.inf


def _most_elements(buffer: ir.Value, symbols: ir.SymbolTable) -> float:
    if not isinstance(buffer.type, ir.MemRefType):
        return math.inf
    static = math.prod(size for size in buffer.type.shape if size != DYNAMIC)
    if buffer.type.has_static_shape:
        return float(static)
    if not (op := producer(buffer, "memref.subview", "memref.alloc")):
        return math.inf
    sizes = op.opview.sizes if op.name == "memref.subview" else op.operands
    return float(static) * math.prod(_largest(size, symbols) for size in sizes)


def _largest(size: ir.Value, symbols: ir.SymbolTable) -> float:
    """Where ranks differ in a size, each loads its own from a table."""
    load = producer(size, "memref.load")
    if not (table := load and producer(load.operands[0], "memref.get_global")):
        return math.inf
    values = symbols[table.attributes["name"].value].initial_value
    return float(np.array(values).max()) if isinstance(values, ir.DenseElementsAttr) else math.inf
