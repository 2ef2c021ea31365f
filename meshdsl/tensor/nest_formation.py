"""Turn loops over elements, rows and tiles into loads and stores, the form in which their MLIR twins arrive.

The graph stage can then split such a nest, or find the product in it. A loop that steps whole arrays stays
control flow.
"""

import math
from collections.abc import Iterator
from itertools import chain

from meshdsl.graph.statements import For, perfect_nest
from meshdsl.scalar.expressions import Scalar, Variable
from meshdsl.tensor.array_expansion import expand_temporaries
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
    (statement,) = nest.statements
    if isinstance(statement, For):
        used = (*loop.results, *(value for value, _ in _subscripts(list(walk(loop.body)))))
        nest.finish(
            expand_temporaries(
                statement, max(math.prod(capacities(each.shape)) for each in used) if used else 0
            )
        )
    else:  # Outside a `For`, a `While` would be control flow.
        nest.finish(perfect_nest({Variable("index", "once"): range(1)}, (statement,), nest.location))
    return True


def _convert_update(op: UpdateOp) -> None:
    nest = NestBuilder(op, op.starts)
    nest.finish(tuple(nest.statements))


def _as_update(op: GenerateOp, stored: dict[Value, Value]) -> UpdateOp:
    start, result = EmptyOp(capacities(op.shape), op.dtype), OpResult(op.shape, op.dtype)
    start.name, result.name, stored[op] = f"{op.name}.empty", op.name, result
    with building(TensorBuilder(op.location)):
        return UpdateOp([result], [start], op.shape, variables(len(op.shape)), [op.expression])


def is_nest(loop: LoopOp) -> bool:
    ops = list(walk(TensorBlock([loop])))
    if not all(isinstance(op, _STATEMENTS) and not isinstance(op, ImperativeOp) for op in ops):
        return False
    if isinstance(loop, ForOp) and any(map(lengths, ops)):
        return is_subscript(loop) and (loop.is_python or walks_over_tiles(loop))
    if not loop.is_python:
        return False
    largest = largest_op(loop)
    if not isinstance(loop, ForOp):
        return largest <= SMALL and not any(isinstance(op, ForOp) for op in ops)
    return largest <= SMALL or walks_over_tiles(loop) or largest <= _largest_indexed(loop, ops)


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


def is_subscript(loop: ForOp) -> bool:
    """Whether its index decides where its body reads or writes, or how much."""
    ops = list(walk(loop.body))
    places = [*(index for _, indices in _subscripts(ops) for index in indices), *chain(*map(lengths, ops))]
    places += [each for op in ops if isinstance(op, ForOp) for each in (op.lower, op.upper)]
    return any(loop.index in each.leaves for each in places)


def _largest_indexed(loop: ForOp, ops: list[Op]) -> int:
    """The size of the largest tensor that the loop's index is a subscript of."""
    indexed = (value for value, indices in _subscripts(ops) if any(loop.index in x.leaves for x in indices))
    return max((math.prod(capacities(each.shape)) for each in indexed), default=0)
