"""Make sure that the tensors which a loop yields, or a function returns, don't alias."""

from mlir import ir
from mlir.dialects import bufferization

from meshdsl.lowering.tensors.alias_sets import VIEWS, AliasSets
from meshdsl.mlir.traversal import blocks, nested, producer, terminator


def separate_yielded_tensors(module: ir.Operation) -> None:
    """Copies a tensor that is yielded twice. Upstream would share its buffer, and update one in place."""
    aliases = AliasSets(module)
    for op in nested(module, "scf.for", "scf.while", "func.func"):
        for last in map(terminator, blocks(op)):
            seen: set[ir.Value] = set()
            for position, value in enumerate(last.operands):
                if not isinstance(value.type, ir.RankedTensorType):
                    continue
                sources = _sources(aliases, value)
                if sources & seen:
                    with ir.InsertionPoint(last):
                        last.operands[position] = bufferization.alloc_tensor(value.type, [], copy=value)
                else:
                    seen |= sources


def _sources(aliases: AliasSets, value: ir.Value) -> set[ir.Value]:
    """The tensors that `value` may be, or be a view of, with no write between them."""
    op = producer(value)
    if op is None:
        return {value}
    passed = []
    if op.name in (*VIEWS, "tensor.cast"):
        passed = [op.operands[0]]
    elif op.name == "arith.select":
        passed = list(op.operands)[1:]
    elif op.name in ("scf.if", "scf.index_switch"):
        position = ir.OpResult(value).result_number
        passed = [terminator(region.blocks[0]).operands[position] for region in op.regions]
    elif op.name == "func.call" and (use := aliases.updated_operand(value)):
        passed = [op.operands[use[1]]]
    return {value}.union(*(_sources(aliases, each) for each in passed))
