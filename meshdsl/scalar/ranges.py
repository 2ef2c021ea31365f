"""The values that an integer can take. Interval arithmetic settles the simple cases, and isl the others."""

from collections.abc import Sequence

from meshdsl.scalar.evaluation import INTEGER_PREDICATES
from meshdsl.scalar.expressions import Scalar, Symbol, as_integer, is_op
from meshdsl.scalar.linear import Linear, linear

_WIDE = ("index", "i64")
_SAFE = 2**60


def value_range(scalar: Scalar, facts: Sequence[Scalar] = ()) -> range | None:
    """The values that a scalar outside any nest can take where the facts hold, if they are bounded."""
    if (value := as_integer(scalar)) is not None:
        return range(value, value + 1)
    leaves, relevant = set(scalar.leaves), dict[Scalar, None]()
    while new := [each for each in facts if each not in relevant and not leaves.isdisjoint(each.leaves)]:
        relevant |= dict.fromkeys(new)
        leaves.update(*(each.leaves for each in new))
    form, is_test = linear(scalar, _WIDE), False
    if is_op(scalar, "arith.cmpi") and not INTEGER_PREDICATES[scalar.predicate].startswith("u"):
        form, is_test = linear(scalar.operands[0] - scalar.operands[1], _WIDE), True
    if not relevant and all(isinstance(each, Symbol) and each.type in _WIDE for each in form.terms):
        if any(abs(scale) == 1 and not getattr(each, "values", None) for each, scale in form.terms.items()):
            return range(2) if is_test else None
        if not is_test and (values := _interval(form)):
            return values
    from meshdsl.scalar.quasi_affine import range_where  # isl takes long to import.

    return range_where(scalar, relevant)


def _interval(form: Linear) -> range | None:
    low = high = form.offset
    for symbol, scale in form.terms.items():
        if not (values := getattr(symbol, "values", None)):
            return None
        ends = scale * values[0], scale * values[-1]
        low, high = low + min(ends), high + max(ends)
    return range(low, high + 1) if low > -_SAFE and high < _SAFE else None


def is_within(index: Scalar, extent: int) -> bool:
    """Whether it lies below the extent and not below 0, whatever its leaves are."""
    values = value_range(index)
    return values is not None and values.start >= 0 and values.stop <= extent


def induction_symbol(name: str, lower: Scalar, upper: Scalar) -> Symbol:
    """A symbol with the range of a loop's variable, for a loop that is control flow around kernels."""
    firsts, ends = value_range(lower), value_range(upper)
    return Symbol("index", name, range(firsts[0], ends[-1]) if firsts and ends else None)
