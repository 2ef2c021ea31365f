"""What each op uses and holds, so that passes can walk and rewrite any of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from meshdsl.graph import statements
from meshdsl.scalar.expressions import Scalar, substitute
from meshdsl.tensor.ir import (
    AssertOp,
    Derived,
    ForOp,
    GenerateOp,
    IfOp,
    ImperativeOp,
    IterArg,
    LoopOp,
    MultiResultOp,
    Op,
    OutputOp,
    PadOp,
    RoutineOp,
    ScalarOp,
    TensorBlock,
    UpdateOp,
    Value,
    WhileOp,
)
from meshdsl.tensor.sizes import is_dynamic, length_of


def results(op: Op) -> Sequence[Value]:
    return op.results if isinstance(op, MultiResultOp) else [op] if isinstance(op, Value) else []


def regions(op: Op) -> Sequence[TensorBlock]:
    match op:
        case ForOp():
            return [op.body]
        case WhileOp():
            return [op.test, op.body]
        case IfOp():
            return op.branches
    return []


def walk(block: TensorBlock) -> Iterator[Op]:
    """The ops at any depth, each after those in its regions."""
    for op in block.ops:
        for region in regions(op):
            yield from walk(region)
        yield op


def has_output(op: Op) -> bool:
    """Whether it, or an op inside it, prints or saves. An output without text does nothing."""
    return any(isinstance(each, OutputOp) and each.action.text for each in walk(TensorBlock([op])))


def finals(loop: LoopOp) -> list[Value]:
    return [each.final or each for each in loop.carried]


def operands(op: Op) -> Sequence[Value]:
    """The tensors that it takes whole, with those that its regions yield."""
    match op:
        case Derived():
            return [op.source]
        case UpdateOp() | ImperativeOp():
            return op.starts
        case RoutineOp():
            return [*op.inputs, *op.starts]
        case LoopOp():
            return [*(each.source for each in op.carried), *finals(op)]
        case IfOp():
            return [value for values in op.yields for value in values]
        case OutputOp():
            return op.values
    return []


def expressions(op: Op) -> Sequence[Scalar]:
    """The scalars that it computes."""
    match op:
        case GenerateOp() | ScalarOp():
            return [op.expression]
        case UpdateOp():
            return [*op.indices, *op.expressions, *filter(None, [op.guard])]
        case ImperativeOp():
            return [each for inner in statements.walk(op.statements) for each in statements.operands(inner)]
        case PadOp():
            return [op.filler]
        case ForOp():
            return [op.lower, op.upper]
        case WhileOp() | IfOp() | AssertOp():
            return [op.condition]
    return []


def lengths(op: Op) -> list[Scalar]:
    """Those of its loops that are known only at run time. No pass rewrites them."""
    extents = op.extents if isinstance(op, UpdateOp) else op.shape if isinstance(op, GenerateOp) else ()
    return [length_of(each) for each in extents if is_dynamic(each)]


def map_operands(op: Op, new: Callable[[Value], Value]) -> None:
    """Replaces the op's `operands` in place."""
    match op:
        case Derived():
            op.source = new(op.source)
        case UpdateOp() | ImperativeOp():
            op.starts = list(map(new, op.starts))
        case RoutineOp():
            op.inputs, op.starts = list(map(new, op.inputs)), list(map(new, op.starts))
        case LoopOp():
            for each in op.carried:
                each.source, each.final = new(each.source), new(each.final or each)
        case IfOp():
            op.yields = [list(map(new, values)) for values in op.yields]
        case OutputOp():
            op.values = list(map(new, op.values))


def map_expressions(op: Op, new: Callable[[Scalar], Scalar]) -> None:
    """Replaces the op's `expressions` in place."""
    match op:
        case GenerateOp() | ScalarOp():
            op.expression = new(op.expression)
        case UpdateOp():
            op.indices, op.expressions = tuple(map(new, op.indices)), list(map(new, op.expressions))
            op.guard = op.guard and new(op.guard)
        case ImperativeOp():
            op.statements = _mapped(op.statements, new, {})
        case PadOp():
            op.filler = new(op.filler)
        case ForOp():
            op.lower, op.upper = new(op.lower), new(op.upper)
        case WhileOp() | IfOp() | AssertOp():
            op.condition = new(op.condition)


def replace_reads(op: Op, new: dict[Value, Value]) -> None:
    refs: dict[Scalar, Scalar] = {old.ref: value.ref for old, value in new.items() if value is not old}
    if refs:
        map_expressions(op, lambda each: substitute(each, refs))


def _mapped(
    body: statements.Body, change: Callable[[Scalar], Scalar], loads: dict[Scalar, Scalar]
) -> statements.Body:
    def new(scalar: Scalar) -> Scalar:
        return change(substitute(scalar, loads))

    result = []
    for each in body:
        each = statements.with_bodies(each, [_mapped(x, change, loads) for x in statements.bodies(each)])
        match each:
            case statements.Load():
                loads[each] = each = replace(each, indices=tuple(map(new, each.indices)))
            case statements.Store():
                each = replace(each, indices=tuple(map(new, each.indices)), value=new(each.value))
            case statements.For():
                each = replace(each, lower=new(each.lower), upper=new(each.upper))
            case statements.If() | statements.While() | statements.Check():
                each = replace(each, condition=new(each.condition))
        result.append(each)
    return tuple(result)


def forwarded(value: Value) -> Value:
    """The value from outside, if this one is only carried into a region and never changed there."""
    while isinstance(value, IterArg) and not value.final:
        value = value.source
    return value


def root(value: Value) -> Value:
    """The value whose memory it may share."""
    while isinstance(value, Derived) or (isinstance(value, IterArg) and not value.final):
        value = value.source
    return value
