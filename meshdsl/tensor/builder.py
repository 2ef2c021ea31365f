"""Functions that build the ops of the tensor IR, each with its results and regions."""

from collections.abc import Callable, Sequence
from functools import reduce as fold
from itertools import islice

from meshdsl.scalar.expressions import Apply, Scalar, constant, post_order
from meshdsl.scalar.ranges import induction_symbol
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import read, reads_arrays, variables
from meshdsl.tensor.ir import (
    ContractOp,
    ForOp,
    GenerateOp,
    IfOp,
    IterArg,
    OpResult,
    ScalarOp,
    Shape,
    TensorBlock,
    UpdateOp,
    Value,
    WhileOp,
    current_builder,
)
from meshdsl.tensor.ops.scalars import arithmetic, literal

_MOST_INLINE_OPS = 48
_MOST_INLINE_SCALAR_OPS = 256


def generate(shape: Sequence[int], dtype: DType, expression: Scalar, moves: bool = False) -> GenerateOp:
    """A tensor from the expression for its elements. `moves` says that it only rearranges elements.

    A small expression is inlined into its readers if it moves elements, or is cheap arithmetic on indices.
    """
    most = _MOST_INLINE_OPS if shape else _MOST_INLINE_SCALAR_OPS
    inline = moves or not reads_arrays(expression)
    if inline:
        parts = list(islice(post_order([expression]), most + 1))
        costly = shape and any(isinstance(each, Apply) and each.name.startswith("math.") for each in parts)
        inline = len(parts) <= most and (moves or not costly)
    return GenerateOp(tuple(shape), dtype, expression, inline)


def scalar(dtype: DType, expression: Scalar) -> GenerateOp:
    """A tensor without dimensions whose element is computed here, once, and not where it is read."""
    return generate((), dtype, read(ScalarOp((), dtype, expression), ()))


def stored(value: Value) -> Value:
    """The value as one that lies in memory."""
    if not isinstance(value, GenerateOp):
        return value
    return GenerateOp(value.shape, value.dtype, read(value, variables(len(value.shape))), fusible=False)


def results_like(values: Sequence[Value]) -> list[OpResult]:
    return [OpResult(each.shape, each.dtype) for each in values]


def scatter(
    targets: Sequence[Value],
    extents: Sequence[int],
    indices: Sequence[Scalar],
    step: Callable[..., Sequence[Scalar]],
    guard: Scalar | None = None,
    fusible: bool = False,
) -> list[Value]:
    """Loops in row-major order that replace the targets' elements at `indices` by `step` of them."""
    if 0 in extents:
        return list(targets)
    results = results_like(targets)
    new = step(*(read(each, indices) for each in results))
    UpdateOp(results, targets, tuple(extents), tuple(indices), new, fusible, guard=guard)
    return list(results)


def reduce(
    extents: Sequence[int],
    kept: Sequence[int],
    starts: Sequence[Value],
    step: Callable[..., Sequence[Scalar]],
    fusible: bool = True,
) -> list[Value]:
    """Loops whose `kept` ones index some totals. `step` makes the next totals from those so far."""
    loops = variables(len(extents))
    return scatter(starts, extents, [loops[dim] for dim in kept], step, fusible=fusible)


def contract(extents: Sequence[int], rank: int, factors: Sequence[Scalar], dtype: DType) -> Value:
    """The product of the factors, summed over all loops but the first `rank`."""
    shape, at = tuple(extents[:rank]), variables(rank)
    start = generate(shape, dtype, literal(0, dtype))
    if 0 in extents:
        return start
    result, term = OpResult(shape, dtype), fold(lambda a, b: arithmetic("multiply", dtype, a, b), factors)
    total = arithmetic("add", dtype, read(result, at), term)
    ContractOp([result], [start], tuple(extents), at, [total], fusible=False)
    return result


def assign(target: Value, extents: Shape, indices: Sequence[Scalar], element: Scalar) -> Value:
    """The target with `element` at `indices`, which are different in each iteration over `extents`."""
    if 0 in extents:
        return target
    result = OpResult(target.shape, target.dtype)
    UpdateOp([result], [target], extents, tuple(indices), [element], is_assignment=True)
    return result


def for_loop(
    count: Scalar,
    starts: Sequence[Value],
    body: Callable[[Scalar, Sequence[Value]], Sequence[Value]],
    name: str,
) -> list[Value]:
    """`body` gets the index, which has this name, and the state, and gives the next state."""
    index, builder = induction_symbol(name, constant(0), count), current_builder()
    location, label = builder.location, builder.label
    with builder.inside(TensorBlock()) as block:
        state = [IterArg(each.shape, each.dtype, each) for each in starts]
        ends = body(index, state)
    builder.location, builder.label = location, label
    carried = _carry(state, ends)
    return _last(state, ForOp(results_like(carried), carried, block, index, constant(0), count))


def while_loop(
    starts: Sequence[Value],
    test: Callable[[Sequence[Value]], Scalar],
    body: Callable[[Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    builder = current_builder()
    location, label = builder.location, builder.label
    with builder.inside(TensorBlock()) as before:
        state = [IterArg(each.shape, each.dtype, each) for each in starts]
        condition = test(state)
    with builder.inside(TensorBlock()) as block:
        ends = body(state)
    builder.location, builder.label = location, label
    carried = _carry(state, ends)
    return _last(state, WhileOp(results_like(carried), carried, block, before, condition))


def _carry(state: Sequence[IterArg], ends: Sequence[Value]) -> list[IterArg]:
    """The part of the state that the body changes."""
    for each, end in zip(state, ends, strict=True):
        each.final = None if end is each else end
    return [each for each in state if each.final]


def _last(state: Sequence[IterArg], loop: ForOp | WhileOp) -> list[Value]:
    results = dict(zip(loop.carried, loop.results, strict=True))
    return [results.get(each, each.source) for each in state]


def branch(
    condition: Scalar, if_true: Callable[[], Sequence[Value]], if_false: Callable[[], Sequence[Value]]
) -> list[Value]:
    builder, blocks, yields = current_builder(), [TensorBlock(), TensorBlock()], []
    location, label = builder.location, builder.label
    for block, side in zip(blocks, (if_true, if_false), strict=True):
        with builder.inside(block):
            yields.append(side())
        builder.location, builder.label = location, label
    return list(IfOp(results_like(yields[0]), condition, blocks, yields).results)
