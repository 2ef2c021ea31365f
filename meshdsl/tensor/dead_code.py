"""Dead code elimination, by marking what the results and the effects depend on."""

from meshdsl.tensor.elements import tensors_in
from meshdsl.tensor.ir import AssertOp, IfOp, LoopOp, Op, OutputOp, TensorBlock, TensorFunction, Value
from meshdsl.tensor.traversal import (
    expressions,
    forwarded,
    has_output,
    lengths,
    operands,
    regions,
    results,
    walk,
)


def eliminate_dead_code(function: TensorFunction) -> TensorFunction:
    """Removes ops, and also the values that a loop carries or a branch yields for nothing."""
    live = _mark(function)
    for block in (function.body, *(region for op in walk(function.body) for region in regions(op))):
        block.ops = [op for op in block.ops if op in live]
        for op in block.ops:
            if isinstance(op, LoopOp | IfOp):
                _prune(op, [at for at, each in enumerate(op.results) if each in live])
    return function


def _prune(op: LoopOp | IfOp, kept: list[int]) -> None:
    op.results = [op.results[at] for at in kept]
    if isinstance(op, LoopOp):
        op.carried = [op.carried[at] for at in kept]
    else:
        op.yields = [[values[at] for at in kept] for values in op.yields]


def _mark(function: TensorFunction) -> set[Op]:
    needs: dict[Op, list[Op]] = {}
    pending: list[Op] = list(function.live_out)

    def visit(block: TensorBlock, parent: list[Op]) -> None:
        for op in block.ops:
            own = needs[op] = [*parent, *tensors_in([*expressions(op), *lengths(op)])]
            needs.update((each, [op]) for each in results(op) if each is not op)
            if isinstance(op, LoopOp):
                for carried, result in zip(op.carried, op.results, strict=True):
                    needs[carried] = [result]
                    needs[result] += [carried.source, carried.final or carried]
            elif isinstance(op, IfOp):
                for result, *yields in zip(op.results, *op.yields, strict=True):
                    needs[result] += yields
            else:
                own += operands(op)
            if isinstance(op, AssertOp) or (isinstance(op, OutputOp) and has_output(op)):
                pending.append(op)
            for region in regions(op):
                visit(region, [op])

    visit(function.body, [])
    live: set[Op] = set()
    while pending:
        op = pending.pop()
        op = forwarded(op) if isinstance(op, Value) else op
        if op not in live:
            live.add(op)
            pending += needs.get(op, ())
    return live
