"""Refuse a fusion that restarts a reduction.

Upstream fuses the producer of an op's destination, such as the fill before a product, into the innermost loop
over tiles. If a reduction was tiled, each of its tiles then starts again, and there is no warning.
"""

from collections.abc import Iterator

from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.reading.attributes import integer_of
from meshdsl.frontends.mlir.reading.tiles import destination
from meshdsl.frontends.transform.provenance import Provenance, SourceOp, is_new_loop
from meshdsl.mlir.traversal import body, nested, producer


def refuse_restarted_reductions(module: ir.Operation, provenance: Provenance, script: Location) -> None:
    for op in (each for each in nested(module, "linalg") if is_new_loop(each.parent)):
        if (source := provenance.of(op)) and any(_restarts(each, source, provenance) for each in op.results):
            raise Error(
                f'this script fuses the start of "{source.names[0].partition("#")[0]}" ({source.location}) '
                "into a loop over its reduction, so each tile would begin it again. "
                "Give that loop the size 0 when you fuse, and tile it afterwards.",
                script,
            )


def _restarts(tensor: ir.Value, source: SourceOp, provenance: Provenance) -> bool:
    """Whether it comes through another op from a new loop that stays on one tile."""
    is_fused, moving = False, set[ir.Value]()
    for op in _updates(tensor):
        if op.name == "tensor.extract_slice":
            moving.update(*map(_arguments_behind, op.operands[1:]))
        elif op.name != "scf.for":
            is_fused |= provenance.of(op) not in (source, None)
        elif is_fused and is_new_loop(op) and body(op).arguments[0] not in moving and not _runs_once(op):
            return True
    return False


def _updates(tensor: ir.Value) -> Iterator[ir.Operation]:
    """The linalg ops, slices and enclosing loops that a tile has come through, the latest first."""
    while True:
        op = producer(tensor) or tensor.owner.owner.operation
        if op.name == "tensor.extract_slice":
            tensor = op.operands[0]
        elif producer(tensor, "linalg") and (start := destination(tensor)):
            tensor = start
        elif op.name == "scf.for" and not producer(tensor):
            tensor = op.operands[2 + tensor.arg_number]
        else:
            return
        yield op


def _arguments_behind(index: ir.Value) -> set[ir.Value]:
    op = producer(index, "affine", "arith")
    return set().union(*map(_arguments_behind, op.operands)) if op else {index}


def _runs_once(loop: ir.Operation) -> bool:
    lower, upper, step = map(integer_of, loop.operands[:3])
    return lower is not None and upper is not None and step is not None and upper - lower <= step
