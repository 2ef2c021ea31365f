"""Recognise the comparators that order by keys, as those of `jax.lax.sort` and `top_k` do."""

import math

from meshdsl.frontends.stablehlo.elementwise import dense_array
from meshdsl.frontends.stablehlo.hlo import HloBlock, HloOp, HloValue
from meshdsl.graph.routines.sort import SortKey
from meshdsl.tensor.dtypes import kind
from meshdsl.tensor.ops.sort import ascending


def sort_keys(comparator: HloBlock) -> list[SortKey] | None:
    """The keys, if it is `a0 < b0 | a0 == b0 & (a1 < b1 | …)` on the first operands, in their order."""
    keys: list[SortKey] = []
    (rest,) = comparator.returned
    while True:
        match comparator.definition(rest):
            case HloOp("or", [first, second]) if tied := _op(comparator, second, "and"):
                key, equal = (_compared(comparator, x, len(keys)) for x in (first, tied.operands[0]))
                if not key or key[0] == "EQ" or equal != ("EQ", key[1]._replace(descending=False)):
                    return None
                keys.append(key[1])
                rest = tied.operands[1]
            case _:
                key = _compared(comparator, rest, len(keys))
                return [*keys, key[1]] if key and key[0] != "EQ" else None


def _compared(comparator: HloBlock, value: HloValue, operand: int) -> tuple[str, SortKey] | None:
    """The direction and the order, if it compares the two elements of this operand."""
    op, pair = _op(comparator, value, "compare"), comparator.arguments[2 * operand : 2 * operand + 2]
    if not op or not pair or (direction := op["comparison_direction"]) not in ("LT", "GT", "EQ"):
        return None
    (key,) = ascending(dtype := pair[0].dtype)
    key = key._replace(descending=direction == "GT")
    if kind(dtype) in "biu":
        return (direction, key) if op.operands == pair else None
    if kind(dtype) == "c" or op.attributes.get("compare_type") != "TOTALORDER":
        return None
    if op.operands == pair:
        return direction, key._replace(kind="total")
    return (direction, key) if [_canonicalised(comparator, x) for x in op.operands] == pair else None


def _canonicalised(block: HloBlock, value: HloValue) -> HloValue | None:
    """`x`, if it is `where(x != x, nan, where(x == 0, 0, x))` with a positive NaN and zero."""
    if not (outer := _op(block, value, "select")) or not (inner := _op(block, outer.operands[2], "select")):
        return None
    (is_nan, nan, _), (is_zero, zero, x) = outer.operands, inner.operands
    tests = [_op(block, each, "compare") for each in (is_nan, is_zero)]
    match [
        (each["comparison_direction"], *each.operands)
        for each in tests
        if each and each.attributes.get("compare_type") != "TOTALORDER"
    ]:
        case [("NE", first, second), ("EQ", third, other_zero)] if first is second is third is x:
            numbers = [_positive_constant(block, each) for each in (nan, zero, other_zero)]
            return x if numbers == ["nan", "0.0", "0.0"] else None
    return None


def _positive_constant(block: HloBlock, value: HloValue) -> str | None:
    op = _op(block, value, "constant")
    number = float(dense_array(op["value"]).item()) if op else -1.0
    return str(number) if math.copysign(1, number) > 0 else None


def _op(block: HloBlock, value: HloValue, name: str) -> HloOp | None:
    op = block.definition(value)
    return op if op and op.name == name else None
