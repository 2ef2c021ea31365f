"""Loops and branches. A loop that counts becomes a `ForOp`, so that the planner knows its trip count."""

from collections.abc import Sequence
from functools import partial

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.elementwise import dense_array
from meshdsl.frontends.stablehlo.hlo import HloBlock, HloOp, HloValue
from meshdsl.scalar.expressions import Scalar, as_integer, binary, compare, constant
from meshdsl.tensor.builder import branch, for_loop, generate, while_loop
from meshdsl.tensor.dtypes import bits
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.creation import element
from meshdsl.tensor.ops.scalars import call, literal, to_index

LOOP_NAME = "step"


def _invariant(converter: Converter, block: HloBlock, value: HloValue) -> Scalar | None:
    """An integer that is a constant, or comes from outside the block."""
    if op := block.definition(value):
        return literal(dense_array(op["value"]), value.dtype) if op.name == "constant" else None
    return None if value in block.arguments else element(converter.values[value])


def _increments(converter: Converter, body: HloBlock) -> dict[int, Scalar]:
    """The induction variables, by position: carried integers that each iteration changes by one amount."""
    found = {}
    for at, (old, new) in enumerate(zip(body.arguments, body.returned, strict=True)):
        op = body.definition(new)
        if old.shape or old.dtype.kind not in "iu" or not op or op.name not in ("add", "subtract"):
            continue
        first, second = op.operands[::-1] if op.name == "add" and op.operands[1] is old else op.operands
        if first is old and (amount := _invariant(converter, body, second)):
            found[at] = amount if op.name == "add" else constant(0, amount.type) - amount
    return found


def _trip_count(
    converter: Converter, test: HloBlock, starts: Sequence[Value], increments: dict[int, Scalar]
) -> Scalar | None:
    """How often a loop runs, if it only compares a counter with a fixed bound."""
    op = test.definition(test.returned[0])
    if not op or op.name != "compare":
        return None
    relation, (counter, other) = op["comparison_direction"], op.operands
    if other in test.arguments:
        relation, counter, other = relation.translate(str.maketrans("LG", "GL")), other, counter
    at = test.arguments.index(counter) if counter in test.arguments else -1
    if at not in increments or not (bound := _invariant(converter, test, other)):
        return None
    step = as_integer(increments[at]) or 0
    if not step or relation[0] != ("L" if step > 0 else "G"):
        return None
    if bits(counter.dtype) < 32 and abs(step) > 1:  # It may jump over its bound, and wrap around.
        return None
    first, last = (to_index(each, counter.dtype) for each in (element(starts[at]), bound))
    distance = (last - first if step > 0 else first - last) + int(relation[1] == "E")
    return binary("arith.maxsi", binary("arith.ceildivsi", distance, abs(step)), 0)


def _while(converter: Converter, op: HloOp, *starts: Value) -> list[Value]:
    test, body = op.regions
    increments = _increments(converter, body)
    if not (count := _trip_count(converter, test, starts, increments)):
        return while_loop(
            starts, lambda state: element(converter.block(test, state)[0]), partial(converter.block, body)
        )
    carried = [at for at in range(len(starts)) if at not in increments]

    def state(iterations: Scalar, values: Sequence[Value]) -> list[Value]:
        known = dict(zip(carried, values, strict=True))
        for at, amount in increments.items():
            distance = call("arith.index_cast", iterations, type=amount.type) * amount
            known[at] = generate((), starts[at].dtype, element(starts[at]) + distance)
        return [known[at] for at in range(len(starts))]

    def iterate(index: Scalar, values: Sequence[Value]) -> list[Value]:
        results = converter.block(body, state(index, values))
        return [results[at] for at in carried]

    return state(count, for_loop(count, [starts[at] for at in carried], iterate, LOOP_NAME))


def _branch(converter: Converter, conditions: Sequence[Scalar], regions: Sequence[HloBlock]) -> list[Value]:
    """The first region whose condition holds, or else the last."""
    first = partial(converter.block, regions[0], ())
    if not conditions or as_integer(conditions[0]) == 1:
        return first()
    others = partial(_branch, converter, conditions[1:], regions[1:])
    return others() if as_integer(conditions[0]) == 0 else branch(conditions[0], first, others)


def _case(converter: Converter, op: HloOp, index: Value) -> list[Value]:
    conditions = [compare("eq", element(index), at) for at in range(len(op.regions) - 1)]
    return _branch(converter, conditions, op.regions)


HANDLERS: dict[str, Handler] = {
    "while": _while,
    "case": _case,
    "if": lambda converter, op, condition: _branch(converter, [element(condition)], op.regions),
}
