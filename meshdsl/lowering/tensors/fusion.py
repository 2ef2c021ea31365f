"""Fuse elementwise ops into their consumers, so that a chain makes one pass over memory.

Upstream's fusion pass gives every op a fresh output, which turns in-place updates into allocations and
copies. This one keeps the consumer's outputs.
"""

from mlir import ir
from mlir.dialects import linalg

from meshdsl.lowering.products.blas import is_blas_product
from meshdsl.lowering.products.contractions import is_contraction
from meshdsl.lowering.tensors.alias_sets import AliasSets, is_updated_between
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, linalg_ops, loops_in
from meshdsl.mlir.attributes import KEEP
from meshdsl.mlir.rewrite import inline, replace_op
from meshdsl.mlir.traversal import body, nested, producer, users

_MAX_INPUTS = 32
"""Each input takes a register for its address and a stream of the prefetcher."""


def fuse_elementwise(module: ir.Operation) -> None:
    aliases = AliasSets(module)
    # A producer comes before its consumer, so the ops that this erases have all been visited.
    for op in [each.op for each in linalg_ops(module) if each.op.results]:
        consumer = LinalgOp.of(op)
        while consumer and (source := _fusable_producer(aliases, consumer)):
            consumer = LinalgOp.of(_fuse(source, consumer))


def _fusable_producer(aliases: AliasSets, consumer: LinalgOp) -> LinalgOp | None:
    if consumer.op.name == "linalg.copy":  # It says where a value has to be stored.
        return None
    for access in consumer.accesses:
        source = LinalgOp.of(producer(access.value))
        if source and _is_profitable(source, consumer) and not _overwritten(aliases, source, consumer):
            return source
    return None


def _is_profitable(source: LinalgOp, consumer: LinalgOp) -> bool:
    """Whether fusing them computes no element twice, or none that takes any work."""
    if not source.is_elementwise or source.op.name == "linalg.copy" or source.op.block != consumer.op.block:
        return False
    if KEEP in source.op.attributes:
        return False
    result = source.op.result
    uses = [access for access in consumer.accesses if access.value == result]
    writes_it = any(output.value == result for output in consumer.outputs)
    if any(access.map != uses[0].map for access in uses) or (writes_it and not consumer.is_elementwise):
        return False
    is_shared, inputs = len(uses) != len(users(result)), _fused_inputs(source, consumer)
    sized = {loop for access in inputs + consumer.outputs for loop in access.loops}
    if len(inputs) > _MAX_INPUTS or not sized >= set(consumer.loops):
        return False
    if is_contraction(consumer):  # It reads any layout.
        return _only_moves(source) and is_contraction(LinalgOp(consumer.op, inputs, consumer.outputs))
    if is_blas_product(consumer):  # BLAS reads a transpose for free, and takes nothing else.
        return _only_moves(source) and [each.map.is_permutation for each in source.inputs] == [True]
    if is_shared and (writes_it or not _is_free(source)):
        return False
    return uses[0].map.is_permutation or (_only_moves(source) and None not in uses[0].loops)


def _is_free(op: LinalgOp) -> bool:
    """Whether it only broadcasts, reshapes or widens, so that its input is as quick to read as its result."""
    if [each.name for each in nested(op.op)][:-1] not in ([], ["arith.extf"]) or op.reads(len(op.inputs)):
        return False
    inner = set(op.outputs[0].loops[-1:])
    outer = (subscript for each in op.inputs for subscript in list(each.map.results)[:-1])
    return all(inner.isdisjoint(loops_in(subscript)) for subscript in outer)


def _only_moves(op: LinalgOp) -> bool:
    """Whether it is a fill, a broadcast or a transpose."""
    return len(body(op.op).operations) == 1 and not op.reads(len(op.inputs))


def _overwritten(aliases: AliasSets, source: LinalgOp, consumer: LinalgOp) -> bool:
    """Whether what the source reads may be updated before the consumer has finished, forcing a copy."""
    added = _source_inputs(source, consumer)
    looked_up = [op.operands[0] for op in nested(source.op, "tensor.extract")]
    for output in consumer.outputs:
        if output.value == source.op.result:
            output = OpOperand(source.outputs[0].value, output.map)
        target = aliases.buffer(output.value)
        if any(aliases.buffer(each.value) == target and each != output for each in added):
            return True
    return is_updated_between(aliases, [each.value for each in added] + looked_up, source.op, consumer.op)


def _source_loops(source: LinalgOp, consumer: LinalgOp) -> ir.AffineMap:
    """Each loop of the source, in terms of the consumer's."""
    use = next(access for access in consumer.accesses if access.value == source.op.result)
    pairs = dict(zip(source.outputs[0].loops, use.map.results, strict=True))
    return ir.AffineMap.get(len(consumer.loops), 0, [pairs[loop] for loop in source.loops])


def _source_inputs(source: LinalgOp, consumer: LinalgOp) -> list[OpOperand]:
    read = source.accesses if source.reads(len(source.inputs)) else source.inputs
    return [access.composed(_source_loops(source, consumer)) for access in read]


def _fused_inputs(source: LinalgOp, consumer: LinalgOp) -> list[OpOperand]:
    kept = [access for access in consumer.inputs if access.value != source.op.result]
    return list(dict.fromkeys(_source_inputs(source, consumer) + kept))


def _fuse(source: LinalgOp, consumer: LinalgOp) -> ir.Operation:
    result = source.op.result
    inputs = _fused_inputs(source, consumer)
    outputs = [
        OpOperand(source.outputs[0].value, each.map) if each.value == result else each
        for each in consumer.outputs
    ]
    fused = consumer.rebuilt(inputs, outputs)
    block = body(fused)
    elements = dict(zip(inputs, block.arguments, strict=False))

    copy, loops = source.op.clone(ip=ir.InsertionPoint(fused)), _source_loops(source, consumer).results
    for op in nested(copy, "linalg.index"):
        loop = ir.AffineDimExpr(loops[op.attributes["dim"].value])
        op.attributes["dim"] = ir.IntegerAttr.get(op.attributes["dim"].type, loop.position)
    with ir.InsertionPoint(block):
        arguments = [elements[access] for access in _source_inputs(source, consumer)]
        [element] = inline(body(copy), arguments)
        arguments = [*map(elements.get, consumer.inputs), *list(block.arguments)[len(inputs) :]]
        for position, access in enumerate(consumer.accesses):
            if access.value == result:
                arguments[position] = element
        linalg.YieldOp(inline(body(consumer.op), arguments))

    replace_op(consumer.op, fused.results)
    copy.erase()
    if not users(result):
        source.op.erase()
    return fused
