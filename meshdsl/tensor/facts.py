"""Prove bounds of indices from the loops and branches around the insertion point."""

from meshdsl.scalar.expressions import Scalar, binary, compare
from meshdsl.scalar.ranges import value_range
from meshdsl.tensor.ir import current_builder


def current_facts() -> tuple[Scalar, ...]:
    return current_builder().blocks[-1].facts


def known_range(index: Scalar, *facts: Scalar) -> range | None:
    """The values that an integer can take here, if they are bounded."""
    return value_range(index, (*current_facts(), *facts))


def proves(condition: Scalar, *facts: Scalar) -> bool:
    values = known_range(condition, *facts)
    return values is not None and 0 not in values


def at_least(index: Scalar, bound: Scalar) -> Scalar:
    """The larger of the two, without an op if that is always the same one."""
    return _extremum("arith.maxsi", "sge", index, bound)


def at_most(index: Scalar, bound: Scalar) -> Scalar:
    return _extremum("arith.minsi", "sle", index, bound)


def _extremum(name: str, predicate: str, a: Scalar, b: Scalar) -> Scalar:
    return (
        a
        if proves(compare(predicate, a, b))
        else b
        if proves(compare(predicate, b, a))
        else binary(name, a, b)
    )
