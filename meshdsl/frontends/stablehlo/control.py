"""Loops and branches. A loop that counts becomes an `scf.for`, so that the planner knows its trips."""

from collections.abc import Sequence

from mlir import ir

from meshdsl.frontends.mlir.locations import mlir_location
from meshdsl.frontends.stablehlo.building import tensor_type
from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.elementwise import array
from meshdsl.frontends.stablehlo.numbers import bits, call, kind, number, to_index
from meshdsl.frontends.stablehlo.ops import Block, Op, Value
from meshdsl.frontends.stablehlo.tensors import Tensor, signless
from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Scalar, as_integer, binary, compare, constant

LOOP_NAME = "step"


def _types(values: Sequence[Value]) -> list[ir.Type]:
    """A tensor without dimensions flows as a scalar."""
    return [
        tensor_type(each.shape, signless(each.element))
        if each.shape
        else ir.Type.parse(signless(each.element))
        for each in values
    ]


def _passed(converter: Converter, tensors: Sequence[Tensor]) -> list[ir.Value]:
    return [converter.value(each) if each.shape else converter.scalar(each.expression) for each in tensors]


def _received(converter: Converter, values: Sequence[ir.Value]) -> list[Tensor]:
    return [
        converter.tensor(each)
        if isinstance(each.type, ir.RankedTensorType)
        else Tensor((), converter.symbol(each))
        for each in values
    ]


def _invariant(converter: Converter, block: Block, value: Value) -> Scalar | None:
    """An integer that is a constant, or comes from outside the block."""
    if op := block.definition(value):
        return number(array(op["value"]), value.element) if op.name == "constant" else None
    return None if value in block.arguments else converter.meanings[value].expression


def _increments(converter: Converter, body: Block) -> dict[int, Scalar]:
    """The carried integers that each iteration changes by the same amount, by position."""
    found = {}
    for at, (old, new) in enumerate(zip(body.arguments, body.returned, strict=True)):
        op = body.definition(new)
        if old.shape or kind(old.element) not in "iu" or not op or op.name not in ("add", "subtract"):
            continue
        first, second = op.operands[::-1] if op.name == "add" and op.operands[1] is old else op.operands
        if first is old and (amount := _invariant(converter, body, second)):
            found[at] = amount if op.name == "add" else constant(0, amount.type) - amount
    return found


def _trips(
    converter: Converter, test: Block, starts: Sequence[Tensor], increments: dict[int, Scalar]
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
    if bits(counter.element) < 32 and abs(step) > 1:  # It may jump over its bound, and wrap around.
        return None
    first, last = (to_index(each, counter.element) for each in (starts[at].expression, bound))
    distance = (last - first if step > 0 else first - last) + int(relation[1] == "E")
    return binary("arith.maxsi", binary("arith.ceildivsi", distance, abs(step)), 0)


def _while(converter: Converter, op: Op, *starts: Tensor) -> list[Tensor]:
    test, body = op.regions
    increments = _increments(converter, body)
    if trips := _trips(converter, test, starts, increments):
        return _for(converter, op, starts, increments, trips)
    types = _types(op.results)
    loop = create("scf.while", _passed(converter, starts), types, 2)
    with converter.region(loop, 0, types) as state:
        (condition,) = converter.block(test, _received(converter, state))
        create("scf.condition", [converter.scalar(condition.expression), *state], [])
    with converter.region(loop, 1, types) as state:
        create("scf.yield", _passed(converter, converter.block(body, _received(converter, state))), [])
    return _received(converter, loop.results)


def _for(
    converter: Converter, op: Op, starts: Sequence[Tensor], increments: dict[int, Scalar], trips: Scalar
) -> list[Tensor]:
    carried = [at for at in range(len(starts)) if at not in increments]

    def state(iterations: Scalar, values: Sequence[ir.Value]) -> list[Tensor]:
        known = dict(zip(carried, _received(converter, values), strict=True))
        for at, amount in increments.items():
            count = call("arith.index_cast", iterations, type=amount.type)
            known[at] = Tensor((), starts[at].expression + count * amount)
        return [known[at] for at in range(len(starts))]

    types = _types([op.results[at] for at in carried])
    operands = [*converter.scalars([0, trips, 1]), *_passed(converter, [starts[at] for at in carried])]
    loop = create("scf.for", operands, types, 1)
    with converter.region(loop, 0, [ir.IndexType.get(), *types]) as (index, *values):
        index.set_location(mlir_location(converter.location, [LOOP_NAME]))
        results = converter.block(op.regions[1], state(converter.symbol(index), values))
        create("scf.yield", _passed(converter, [results[at] for at in carried]), [])
    return state(trips, loop.results)


def _branch(
    converter: Converter, op: Op, conditions: Sequence[Scalar], regions: Sequence[Block]
) -> list[Tensor]:
    """The first region whose condition holds, or else the last."""
    if not conditions or as_integer(conditions[0]) == 1:
        return converter.block(regions[0], ())
    if as_integer(conditions[0]) == 0:
        return _branch(converter, op, conditions[1:], regions[1:])
    choice = create("scf.if", [converter.scalar(conditions[0])], _types(op.results), 2)
    for side, rest in enumerate([([], regions), (conditions[1:], regions[1:])]):
        with converter.region(choice, side, []):
            create("scf.yield", _passed(converter, _branch(converter, op, *rest)), [])
    return _received(converter, choice.results)


def _case(converter: Converter, op: Op, index: Tensor) -> list[Tensor]:
    conditions = [compare("eq", index.expression, at) for at in range(len(op.regions) - 1)]
    return _branch(converter, op, conditions, op.regions)


HANDLERS: dict[str, Handler] = {
    "while": _while,
    "case": _case,
    "if": lambda converter, op, condition: _branch(converter, op, [condition.expression], op.regions),
}
