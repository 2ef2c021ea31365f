"""Lower `mpi` ops, and the rank's number, to calls of the runtime library.

Upstream leaves nonblocking ops unlowered, and ties its code to one MPI library and a few element types. Here
messages are bytes, and communicators and requests are 64-bit handles.
"""

from functools import partial

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.errors import Error
from meshdsl.lowering.native import HANDLES
from meshdsl.mlir.attributes import KEEP_BLOCK, KEPT_BLOCK
from meshdsl.mlir.build import integer, mark
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.indices import index
from meshdsl.mlir.memrefs import address, element_bytes, volume
from meshdsl.mlir.rewrite import expand_ops, replace_op, retype
from meshdsl.mlir.traversal import calls_to, defined_values, nested

SYNCHRONOUS = "meshdsl.synchronous"
_TYPES = {"f32": "FLOAT", "f64": "DOUBLE", **{f"i{bits}": f"INT{bits}_T" for bits in (8, 16, 32, 64)}}
_REDUCTIONS = {1: "MAX", 2: "MIN", 3: "SUM", 4: "PROD", 6: "BAND", 8: "BOR", 10: "BXOR"}
"""MPI's operations, by their values in the dialect's enumeration."""


def mark_synchronous_functions(module: ir.Operation) -> None:
    """Marks the functions that may free a buffer right after its last use.

    A pending message, or an address that has been taken, may use it later than that.
    """
    request = ir.Type.parse("!mpi.request")
    for function in nested(module, "func.func"):
        values = (
            value for op in [function, *nested(function, "mpi", "func")] for value in defined_values(op)
        )
        escapes = nested(function, "mpi.allreduce", "memref.extract_aligned_pointer_as_index")
        if all(value.type != request for value in values) and not escapes:
            mark(function, SYNCHRONOUS)


def lower_messages(module: ir.Operation) -> None:
    handle = integer(64)
    retype(module, {ir.Type.parse("!mpi.comm"): handle, ir.Type.parse("!mpi.request"): handle})
    for op in nested(module, "mpi"):
        with ir.InsertionPoint(op), op.location:
            values = _lower(module, op)
        if len(values) != len(op.results):
            raise Error(f"meshdsl can't compile {op.name} with a return code. Any MPI error ends the job.")
        replace_op(op, values)


def number_communicators(module: ir.Operation) -> int:
    """Gives each `comm_split` its own slot in the table of handles, and returns their number."""
    calls = calls_to(module, "meshdsl_group")
    for position, call in enumerate(calls, len(HANDLES)):
        call.operands[0] = arith.constant(integer(64), position, ip=ir.InsertionPoint(call))
    return len(calls)


def number_kept_blocks(groups: int, module: ir.Operation) -> int:
    """Gives each kept block a slot after those of the communicators, and returns their number."""
    count = 0
    for call in [*calls_to(module, KEPT_BLOCK), *calls_to(module, KEEP_BLOCK)]:
        number = call.operands[0].owner.attributes["value"].value
        with ir.InsertionPoint(call):
            call.operands[0], count = index(len(HANDLES) + groups + number), max(count, number + 1)
    return count


def lower_rank(module: ir.Operation) -> None:
    """Run this after bufferization, which needs CSE to merge equal slices. CSE doesn't merge calls."""
    rank = partial(call_external, module, "meshdsl_rank", [], [ir.IndexType.get()])
    expand_ops(module, ["shard.process_linear_index"], lambda _: rank())
    expand_ops(module, ["shard.grid"], lambda _: [])


def _lower(module: ir.Operation, op: ir.Operation) -> list[ir.Value]:
    match op.name:
        case "mpi.comm_world":
            return call_external(module, "meshdsl_communicator", [], [integer(64)])
        case "mpi.isend" | "mpi.irecv":
            buffer, tag, peer, communicator = op.operands
            arguments = [address(buffer), _byte_count(buffer), peer, tag, communicator]
            return call_external(module, op.name.replace("mpi.", "meshdsl_"), arguments, [integer(64)])
        case "mpi.wait":
            return call_external(module, "meshdsl_wait", list(op.operands))
        case "mpi.comm_split":
            unnumbered = arith.constant(integer(64), -1)
            return call_external(module, "meshdsl_group", [unnumbered, *op.operands], [integer(64)])
        case "mpi.allreduce":
            return _all_reduce(module, op)
    raise Error(
        f"meshdsl can't compile {op.name}. "
        "Of the mpi dialect, use comm_world, comm_split, isend, irecv, wait and allreduce."
    )


def _all_reduce(module: ir.Operation, op: ir.Operation) -> list[ir.Value]:
    buffer, result, group = op.operands
    element, reduction = str(buffer.type.element_type), op.attributes["op"].value
    if buffer != result or buffer.type.rank != 1 or element not in _TYPES or reduction not in _REDUCTIONS:
        raise Error(
            f"meshdsl can't compile this mpi.allreduce. Reduce one row of {', '.join(_TYPES)} in place, "
            f"by {', '.join(_REDUCTIONS.values())}."
        )
    names = ("IN_PLACE", _TYPES[element], _REDUCTIONS[reduction])
    positions = [arith.constant(integer(64), HANDLES.index(name)) for name in names]
    handles = [call_external(module, "meshdsl_handle", [each], [integer(64)])[0] for each in positions]
    count = arith.index_cast(integer(32), memref.dim(buffer, index(0)))
    return call_external(module, "meshdsl_allreduce", [address(buffer), count, *handles, group])


def _byte_count(buffer: ir.Value) -> ir.Value:
    return arith.index_cast(integer(32), volume(buffer, element_bytes(buffer.type.element_type)))
