"""The passes of the tensor IR, and their order. Each rewrites the function in place."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from meshdsl.scalar.expressions import Symbol, compare
from meshdsl.scalar.ranges import value_range
from meshdsl.support.passes import Stage
from meshdsl.tensor.dead_code import eliminate_dead_code
from meshdsl.tensor.elements import evaluated, read, reads, reads_arrays, tensors_in, variable, variables
from meshdsl.tensor.fusion import fuse
from meshdsl.tensor.hoisting import hoist_invariants
from meshdsl.tensor.ir import (
    GenerateOp,
    Indices,
    Op,
    ReshapeOp,
    ScalarOp,
    TensorBlock,
    TensorBuilder,
    TensorFunction,
    UpdateOp,
    Value,
    WhileOp,
    building,
)
from meshdsl.tensor.nest_formation import form_nests
from meshdsl.tensor.printer import show_tensor_function
from meshdsl.tensor.reassociation import reassociation
from meshdsl.tensor.sizes import capacities, is_dynamic, length_of
from meshdsl.tensor.sort_narrowing import narrow_sorts
from meshdsl.tensor.traversal import (
    expressions,
    forwarded,
    map_expressions,
    map_operands,
    regions,
    replace_reads,
    results,
    root,
    walk,
)
from meshdsl.tensor.verifier import verify_tensor_function


def forward_invariants(function: TensorFunction) -> TensorFunction:
    """Has a region use a value from outside directly, if it carries that value without changing it."""
    for holder in function.body.ops:
        for op in walk(TensorBlock([holder])) if regions(holder) else ():
            map_operands(op, forwarded)
            replace_reads(op, {each: forwarded(each) for each in tensors_in(expressions(op))})
    return function


def assign_in_place(function: TensorFunction) -> TensorFunction:
    """Has each assignment read its own result in place of its start, so that it needs no second buffer.

    If it might overwrite elements before it reads them, its new elements are computed first, into a copy.
    """

    def rewrite(op: Op) -> None:
        if not (isinstance(op, UpdateOp) and op.is_assignment):
            return
        (start,), (result,), op.is_assignment = op.starts, op.results, False
        if any(_may_be_overwritten(*each, op) for each in _fused_reads(op)):
            new = GenerateOp(op.extents, result.dtype, op.expressions[0], fusible=False)
            new.label = f"{result.name or result.label}.new"
            op.expressions = [read(new, variables(len(op.extents)))]
        else:
            replace_reads(op, {start: result})

    return _inserting_before(function, rewrite)


def _fused_reads(op: Op) -> Iterator[tuple[Value, Indices]]:
    """What an op reads from memory."""
    pending = list(reads(expressions(op)))
    seen = set(pending)
    while pending:
        value, indices = pending.pop()
        if isinstance(value, GenerateOp) and value.is_fused:
            pending += (new := set(reads([evaluated(value.expression, indices)])) - seen)
            seen |= new
        else:
            yield value, indices


def _may_be_overwritten(value: Value, indices: Indices, op: UpdateOp) -> bool:
    """Whether another iteration of the assignment may store into the element that this one reads."""
    if value is not op.starts[0]:
        return root(value) is root(op.starts[0])
    if indices == op.indices or not op.extents:
        return False
    theirs, ours = ([Symbol("index", "at", range(x)) for x in capacities(op.extents)] for _ in range(2))
    moving = [
        (at, x) for loops in (theirs, ours) for at, x in zip(loops, op.extents, strict=True) if is_dynamic(x)
    ]
    facts = (*op.block.facts, *(compare("slt", at, length_of(size)) for at, size in moving))
    for loaded, stored in zip(indices, op.indices, strict=True):
        if not reads_arrays(loaded):
            gaps = value_range(evaluated(loaded, theirs) - evaluated(stored, ours), facts)
            if gaps is not None and 0 not in gaps:
                return False
    return True


def split_reshapes(function: TensorFunction) -> TensorFunction:
    """Leaves only reshapes that merge dimensions, and reshapes that split them."""

    def rewrite(op: Op) -> None:
        if isinstance(op, ReshapeOp):
            old = op.source.shape
            flat = tuple(math.prod(old[dim] for dim in dims) for dims, _ in reassociation(old, op.shape))
            if len(flat) >= min(len(old), len(op.shape)):
                return
            if isinstance(op.source, ReshapeOp) and op.source.source.shape == flat:
                op.source = op.source.source
            else:
                op.source = ReshapeOp(flat, op.dtype, op.source)
                op.source.label = f"{op.name or op.label}.flat"

    return _inserting_before(function, rewrite)


def _inserting_before(function: TensorFunction, rewrite: Callable[[Op], None]) -> TensorFunction:
    """Calls `rewrite` on each op. The ops that it builds go before that op."""
    blocks = [function.body, *(region for op in walk(function.body) for region in regions(op))]
    for block in blocks:
        ops, block.ops = block.ops, []
        with building(TensorBuilder(blocks=[block])) as builder:
            for op in ops:
                builder.location = op.location
                rewrite(op)
                block.ops.append(op)
    return function


def fold_unit_loops(function: TensorFunction) -> TensorFunction:
    """Puts 0 for the variable of each loop of an update that has one iteration."""
    for op in walk(function.body):
        if isinstance(op, UpdateOp) and 1 in op.extents:
            at = [0 if extent == 1 else variable(dim) for dim, extent in enumerate(op.extents)]
            map_expressions(op, partial(evaluated, indices=at))
    return function


def assign_names(function: TensorFunction) -> TensorFunction:
    """Names every value. Later versions of a variable get numbers, and so do namesakes of arguments."""
    arguments = {each.name for each in function.arguments}
    # An argument's number 1 is for the copy that the body may get.
    counts = Counter(dict.fromkeys(arguments, 2))

    def numbered(value: Value) -> str:
        name = value.name or value.label or "value"
        count = counts[name]
        counts[name] += 1
        return f"{name}#{count}" if count and (value.is_update or name in arguments) else name

    def visit(block: TensorBlock) -> None:
        for op in block.ops:
            for each, result in zip(op.carried, op.results, strict=True) if isinstance(op, WhileOp) else ():
                each.name = each.name or numbered(result)
            for region in regions(op):
                visit(region)
            for value in () if isinstance(op, ScalarOp) else results(op):
                value.name = numbered(value)

    visit(function.body)
    return function


TENSOR_STAGE = Stage("tensor", show_tensor_function, verify_tensor_function)
PASSES = {
    "eliminate-dead-code": eliminate_dead_code,
    "forward-invariants": forward_invariants,
    "narrow-sorts": narrow_sorts,
    "fuse": fuse,
    "assign-in-place": assign_in_place,
    "split-reshapes": split_reshapes,
    "fold-unit-loops": fold_unit_loops,
    "assign-names": assign_names,
    "form-nests": form_nests,
    "hoist-invariants": hoist_invariants,
}


def optimize(function: TensorFunction) -> TensorFunction:
    """What a front end runs on the function that it has built."""
    return TENSOR_STAGE.run_all(PASSES, function)
