"""Keep apart the tensors that loops and functions hand on."""

from mlir import ir
from mlir.dialects import bufferization

from meshdsl.lowering.tensors.storage import VIEWS, AliasSets
from meshdsl.mlir.traversal import blocks, nested, producer, terminator


def separate_yielded_tensors(module: ir.Operation) -> None:
    """Copy a tensor that is handed on twice. Upstream would share its buffer and then update one in place."""
    storage = AliasSets(module)
    for op in nested(module, "scf.for", "scf.while", "func.func"):
        for last in map(terminator, blocks(op)):
            seen: set[ir.Value] = set()
            for position, value in enumerate(last.operands):
                if not isinstance(value.type, ir.RankedTensorType):
                    continue
                sources = _sources(storage, value)
                if sources & seen:
                    with ir.InsertionPoint(last):
                        last.operands[position] = bufferization.alloc_tensor(value.type, [], copy=value)
                else:
                    seen |= sources


def _sources(storage: AliasSets, value: ir.Value) -> set[ir.Value]:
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
    elif op.name == "func.call" and (use := storage.updated_operand(value)):
        passed = [op.operands[use[1]]]
    return {value}.union(*(_sources(storage, each) for each in passed))
