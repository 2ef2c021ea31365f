"""Raise `tensor.generate` ops and loop nests on tensors to `linalg.generic`, which transforms work on."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import linalg, tensor

from meshdsl.frontends.mlir.locations import FUSED
from meshdsl.frontends.mlir.reading.attributes import integer_of
from meshdsl.frontends.mlir.source import ParsedSource
from meshdsl.mlir.build import mark
from meshdsl.mlir.rewrite import replace_op
from meshdsl.mlir.traversal import (
    body,
    is_inside,
    is_invariant,
    nested,
    ops_in,
    producer,
    terminator,
    users,
)

Extents = dict[ir.Value, int]
"""Of each loop, by its variable, outermost first."""
Access = tuple[ir.Value, ir.AffineMap]


def raise_to_linalg(source: ParsedSource) -> dict[ir.Value, list[str]]:
    """Gives the names of the loops of each op that was a nest, by its first result."""
    module, names = source.module.operation, {}
    for op in nested(module, "tensor.generate"):
        _raise_generate(op)
    for op in nested(module, "scf.for"):
        # Inner loops come first, so an outermost one is erased only after they were seen.
        if not _continues_nest(op) and (nest := _perfect_nest(op)):
            variables = [source.name(body(each).arguments[0]) for each in nest]
            if made := _raise_nest(nest):
                names[made.results[0]] = variables
    return names


def _raise_generate(op: ir.Operation) -> None:
    block, type = body(op), op.result.type
    if op.operands or 0 in type.shape:
        return
    with ir.InsertionPoint(op):
        start = tensor.empty(type.shape, type.element_type, loc=ir.Location.unknown())
    extents = dict(zip(block.arguments, type.shape, strict=True))
    outputs = [(start, ir.AffineMap.get_identity(type.rank))]
    made = _generic(op, block, extents, outputs, list(terminator(block).operands))
    if FUSED in op.attributes:
        mark(made, FUSED)
    replace_op(op, made.results)


def _inner_loop(loop: ir.Operation) -> ir.Operation | None:
    """The loop that is all of this one's body, but for constants."""
    *ops, last = (op for op in ops_in(body(loop)) if op.name != "arith.constant")
    if [op.name for op in ops] != ["scf.for"] or list(ops[0].results) != list(last.operands):
        return None
    return ops[0] if list(ops[0].operands[3:]) == list(body(loop).arguments)[1:] else None


def _continues_nest(loop: ir.Operation) -> bool:
    return loop.parent.name == "scf.for" and _inner_loop(loop.parent) is not None


def _perfect_nest(loop: ir.Operation) -> list[ir.Operation]:
    """Its loops, if they all count from 0 to a positive constant."""
    nest = [loop]
    while inner := _inner_loop(nest[-1]):
        nest.append(inner)
    bounds = [[integer_of(bound) for bound in each.operands[:3]] for each in nest]
    return nest if all(lower == 0 and (upper or 0) > 0 and step == 1 for lower, upper, step in bounds) else []


def _raise_nest(nest: Sequence[ir.Operation]) -> ir.Operation | None:
    """If each iteration updates one element of each tensor, and reads no other element of it."""
    root, block = nest[0], body(nest[-1])
    extents = {body(each).arguments[0]: integer_of(each.operands[1]) or 0 for each in nest}
    inserts = [producer(each, "tensor.insert") for each in terminator(block).operands]
    outputs, values = [], []
    for start, carried, insert in zip(root.operands[3:], list(block.arguments)[1:], inserts, strict=True):
        if not insert or insert.operands[1] != carried or len(users(insert.result)) > 1:
            return None
        access_map = _access_map(insert, extents)
        reads = [user for user in users(carried) if user != insert]
        if not access_map or any(
            x.name != "tensor.extract" or _access_map(x, extents) != access_map for x in reads
        ):
            return None
        outputs.append((start, access_map))
        values.append(insert.operands[0])
    maps = [access_map for _, access_map in (*_inputs(root, block, extents).values(), *outputs)]
    is_scalar = all(
        op in inserts or not any(isinstance(x.type, ir.ShapedType) for x in op.results)
        for op in nested(nest[-1])
    )
    if not outputs or not is_scalar or len(_loops_in(maps)) < len(extents):
        return None
    for outer in nest[:-1]:
        for op in ops_in(body(outer)):
            if op.name == "arith.constant":
                op.move_before(root)
    made = _generic(root, block, extents, outputs, values)
    replace_op(root, made.results)
    return made


def _generic(
    root: ir.Operation, block: ir.Block, extents: Extents, outputs: list[Access], values: list[ir.Value]
) -> ir.Operation:
    """Builds it before `root`, and moves the block's ops into it. Reads of whole tensors become operands."""
    reads = _inputs(root, block, extents)
    inputs = list(dict.fromkeys(reads.values()))
    parallel = _loops_in([access_map for _, access_map in outputs])
    with ir.InsertionPoint(root), root.location:
        made = linalg.GenericOp(
            [each.type for each, _ in outputs],
            [each for each, _ in inputs],
            [each for each, _ in outputs],
            [access_map for _, access_map in (*inputs, *outputs)],
            ["parallel" if at in parallel else "reduction" for at in range(len(extents))],
        ).operation
    inner = made.regions[0].blocks.append(*(each.type.element_type for each, _ in (*inputs, *outputs)))
    carried = list(block.arguments)[1:] if root.name == "scf.for" else []
    elements = {op: inner.arguments[inputs.index(access)] for op, access in reads.items()}
    for each, element in zip(carried, list(inner.arguments)[len(inputs) :], strict=False):
        elements |= {op: element for op in users(each) if op.name == "tensor.extract"}
    with ir.InsertionPoint(inner):
        last = linalg.YieldOp(values).operation
    for op, element in elements.items():
        replace_op(op, [element])
    for op in ops_in(block)[:-1]:
        if op.name != "tensor.insert":
            op.move_before(last)
    for at, variable in enumerate(extents):
        if any(is_inside(user, made) for user in users(variable)):
            with ir.InsertionPoint.at_block_begin(inner):
                variable.replace_all_uses_with(linalg.IndexOp(at).result)
    return made


def _inputs(root: ir.Operation, block: ir.Block, extents: Extents) -> dict[ir.Operation, Access]:
    reads = [op for op in ops_in(block) if op.name == "tensor.extract" and is_invariant(op.operands[0], root)]
    return {op: (op.operands[0], found) for op in reads if (found := _access_map(op, extents))}


def _access_map(op: ir.Operation, extents: Extents) -> ir.AffineMap | None:
    """Of a read or a write, if each subscript is another loop's variable, and spans its dimension."""
    array, *indices = list(op.operands)[op.name == "tensor.insert" :]
    subscripts = []
    for index, extent in zip(indices, array.type.shape, strict=True):
        if extents.get(index) == extent and indices.count(index) == 1:
            subscripts.append(ir.AffineDimExpr.get(list(extents).index(index)))
        elif extent == 1 and integer_of(index) == 0:
            subscripts.append(ir.AffineConstantExpr.get(0))
        else:
            return None
    return ir.AffineMap.get(len(extents), 0, subscripts)


def _loops_in(maps: Sequence[ir.AffineMap]) -> set[int]:
    return {x.position for each in maps for x in each.results if isinstance(x, ir.AffineDimExpr)}
