"""The attributes by which a script finds the source's ops. They last only while it runs."""

from collections import defaultdict

from mlir import ir

from meshdsl.frontends.mlir.locations import TILE_LOOP
from meshdsl.frontends.transform.provenance import Provenance, induction_variables
from meshdsl.mlir.traversal import body, is_within, nested, operations, producer, terminator

NAME, LOOP, LINE = "meshdsl.name", "meshdsl.loop", "meshdsl.line"
_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.cast")
_MEMREF_VIEWS = ("memref.subview", "memref.cast", "memref.expand_shape", "memref.collapse_shape")
_PREPARING = ("linalg.fill", "memref.alloc", "memref.alloca", "tensor.empty", "tensor.insert_slice")
_WRITES_SECOND_OPERAND = ("memref.store", "affine.store", "memref.copy")

Labels = dict[str, dict[str, str]]
"""For `NAME` and `LOOP`, the label of each name. They differ where one op has several names."""


def add_labels(module: ir.Operation, provenance: Provenance) -> Labels:
    owners: dict[str, list[ir.Operation]] = defaultdict(list)
    for op in (each for each in operations(module) if not is_within(each, "linalg", "tensor")):
        for value in _written(op) or op.results:
            owners[provenance.name(value).partition("#")[0]].append(_computing(op, provenance))
    labels: Labels = {NAME: {}, LOOP: {}}

    def label(op: ir.Operation, key: str, name: str) -> None:
        if key not in op.attributes:
            op.attributes[key] = ir.StringAttr.get(name)
        labels[key][name] = op.attributes[key].value

    for name, ops in owners.items():
        for op in [each for each in ops if not _only_prepares(each)] or ops if name else ():
            label(op, NAME, name)
    for op in operations(module):
        for variable in induction_variables(op):
            label(op, LOOP, provenance.name(variable))
        if (source := provenance.of(op)) and (NAME in op.attributes or LOOP in op.attributes):
            op.attributes[LINE] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), source.location.line)
    return labels


def remove_labels(module: ir.Operation) -> None:
    for op in nested(module):
        for key in (NAME, LOOP, LINE):
            if key in op.attributes:
                del op.attributes[key]


def _written(op: ir.Operation) -> list[ir.Value]:
    """The memrefs that the op writes, itself or through views."""
    if op.name in _WRITES_SECOND_OPERAND:
        targets = [op.operands[1]]
    elif op.name.startswith("linalg.") and op.regions and not op.results:
        targets = list(op.operands)[-len(terminator(body(op)).operands) :]
    else:
        return []
    return list(map(_root, targets))


def _root(memref: ir.Value) -> ir.Value:
    view = producer(memref, *_MEMREF_VIEWS)
    return _root(view.operands[0]) if view else memref


def _computing(op: ir.Operation, provenance: Provenance) -> ir.Operation:
    """Looks through a copy that only adds a name or a sharding, and a reshape that a front end added."""
    if op.name == "bufferization.alloc_tensor":
        is_incidental = bool(op.operands) and op.operands[0].type == op.result.type
    else:
        is_incidental = op.name in _RESHAPES and provenance.name(op.operands[0]).startswith(
            f"{provenance.name(op.result)}$"
        )
    source = producer(op.operands[0]) if is_incidental else None
    return _computing(source, provenance) if source else op


def _only_prepares(op: ir.Operation) -> bool:
    """An allocation, a fill or a loop over tiles doesn't compete for a name with the op that computes."""
    if op.name == "linalg.generic":
        return len(op.operands) == 1 and all(each.name == "arith.constant" for each in nested(op)[:-1])
    return op.name in _PREPARING or TILE_LOOP in op.attributes
