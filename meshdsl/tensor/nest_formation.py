"""Turn loops over elements, rows and tiles into loads and stores, the form in which their MLIR twins arrive.

The graph stage can then split such a nest, or find the product in it. A loop that steps whole arrays stays
control flow.
"""

import math
from collections.abc import Iterator

from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.elements import reads, tensors_in, variables
from meshdsl.tensor.in_place import walks_over_tiles
from meshdsl.tensor.ir import (
    AssertOp,
    EmptyOp,
    ForOp,
    GenerateOp,
    IfOp,
    ImperativeOp,
    LoopOp,
    Op,
    OpResult,
    ScalarOp,
    TensorBlock,
    TensorBuilder,
    TensorFunction,
    UpdateOp,
    Value,
    WhileOp,
    building,
)
from meshdsl.tensor.nest_builder import NestBuilder
from meshdsl.tensor.sizes import capacities
from meshdsl.tensor.traversal import expressions, lengths, map_operands, regions, replace_reads, results, walk

SMALL = 64
"""An array of no more elements is worth no kernel of its own, and may be copied in every iteration."""
_STATEMENTS = (GenerateOp, UpdateOp, EmptyOp, ScalarOp, AssertOp, LoopOp, IfOp)


def form_nests(function: TensorFunction) -> TensorFunction:
    """Afterwards no size is dynamic: a tensor that had one has its capacity."""
    stored: dict[Value, Value] = {}
    _visit(function.body, stored)
    for op in walk(function.body):
        if stored:
            map_operands(op, lambda each: stored.get(each, each))
            replace_reads(op, {each: stored[each] for each in tensors_in(expressions(op)) if each in stored})
        for value in (*results(op), *(op.carried if isinstance(op, LoopOp) else ())):
            value.shape = capacities(value.shape)
    return function


def _visit(block: TensorBlock, stored: dict[Value, Value]) -> None:
    ops, block.ops = block.ops, []
    with building(TensorBuilder(blocks=[block])) as builder:
        for op in ops:
            builder.location = op.location
            if isinstance(op, LoopOp) and is_nest(op) and _convert_loop(op):
                continue
            if isinstance(op, GenerateOp | UpdateOp) and lengths(op):
                _convert_update(op if isinstance(op, UpdateOp) else _as_update(op, stored))
                continue
            for region in regions(op):
                _visit(region, stored)
            block.ops.append(op)


def _convert_loop(loop: LoopOp) -> bool:
    """Unless it would copy a large array in each iteration, where control flow only renames it."""
    nest = NestBuilder(loop, [each.source for each in loop.carried])
    if any(each.size > SMALL and each in nest.buffers for each in nest.copied):
        return False
    nest.finish(as_one_kernel=isinstance(loop, WhileOp))
    return True


def _convert_update(op: UpdateOp) -> None:
    NestBuilder(op, op.starts).finish()


def _as_update(op: GenerateOp, stored: dict[Value, Value]) -> UpdateOp:
    start, result = EmptyOp(capacities(op.shape), op.dtype), OpResult(op.shape, op.dtype)
    result.name, result.label, stored[op] = op.name, op.label, result
    with building(TensorBuilder(op.location)):
        return UpdateOp([result], [start], op.shape, variables(len(op.shape)), [op.expression])


def is_nest(loop: LoopOp) -> bool:
    ops = list(walk(TensorBlock([loop])))
    if not all(isinstance(op, _STATEMENTS) and not isinstance(op, ImperativeOp) for op in ops):
        return False
    if isinstance(loop, ForOp) and any(map(lengths, ops)):
        return loop.index in _leaves_of_places(ops) and (loop.is_python or walks_over_tiles(loop))
    if not loop.is_python:
        return False
    largest = largest_op(loop)
    if not isinstance(loop, ForOp):
        return largest <= SMALL and not any(isinstance(op, ForOp) for op in ops)
    return largest <= SMALL or walks_over_tiles(loop) or largest <= _largest_indexed(loop, ops)


def only_repeats(loop: ForOp) -> bool:
    """Whether its index is in no subscript and no bound, as that of a time loop."""
    ops = list(walk(loop.body))
    bounds = (each for op in ops if isinstance(op, ForOp) for each in (op.lower, op.upper))
    return loop.index not in _leaves_of_places(ops) and all(loop.index not in each.leaves for each in bounds)


def largest_op(loop: LoopOp) -> int:
    """The most elements that one op in the loop makes or updates."""
    return max(map(_elements, walk(loop.body)), default=0)


def _elements(op: Op) -> int:
    if isinstance(op, UpdateOp):
        used = frozenset[Scalar]().union(*(each.leaves for each in op.indices))
        loops = zip(variables(len(op.extents)), capacities(op.extents), strict=True)
        return math.prod(extent for loop, extent in loops if loop in used)
    return math.prod(capacities(op.shape)) if isinstance(op, GenerateOp) else 0


def _subscripts(ops: list[Op]) -> Iterator[tuple[Value, tuple[Scalar, ...]]]:
    for op in ops:
        yield from reads(expressions(op))
        if isinstance(op, UpdateOp):
            yield op.results[0], op.indices


def _leaves_of_places(ops: list[Op]) -> set[Scalar]:
    return {leaf for _, indices in _subscripts(ops) for index in indices for leaf in index.leaves} | {
        leaf for op in ops for length in lengths(op) for leaf in length.leaves
    }


def _largest_indexed(loop: ForOp, ops: list[Op]) -> int:
    """The size of the largest tensor that the loop's index is a subscript of."""
    indexed = (value for value, indices in _subscripts(ops) if any(loop.index in x.leaves for x in indices))
    return max((math.prod(capacities(each.shape)) for each in indexed), default=0)
