"""Recognise arg-reductions, such as argmax, and prove by enumeration that they are associative.

A body that only compares and selects depends only on the order of its values. So a test on a few values,
in every order and with NaN and both zeros, covers all inputs.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from meshdsl.graph.analysis.reductions import identity
from meshdsl.scalar import evaluation
from meshdsl.scalar.expressions import Apply, Scalar, apply, as_integer, is_op, post_order

_FLOATS = (np.nan, -0.0, 0.0, 1.0, 2.0, 3.0)
_INTEGERS = (0.0, 1.0, 2.0, 3.0)
_MAX_RESULTS = 2


def _extremum(larger: bool, ignores_nan: bool) -> evaluation.Operation:
    def choose(a: Any, b: Any) -> Any:
        above = (a > b) | ((a == b) & np.signbit(b))
        return np.where(
            np.isnan(a) | np.isnan(b),
            np.where(np.isnan(a) == ignores_nan, b, a),
            np.where(above == larger, a, b),
        )

    return choose


_CHOICES: dict[str, evaluation.Operation] = {
    "arith.select": np.where,
    **{f"arith.max{kind}": _extremum(True, kind == "numf") for kind in ("imumf", "numf", "si")},
    **{f"arith.min{kind}": _extremum(False, kind == "numf") for kind in ("imumf", "numf", "si")},
}
_LOGIC: dict[str, evaluation.Operation] = {
    "arith.andi": np.logical_and,
    "arith.ori": np.logical_or,
    "arith.xori": np.logical_xor,
}


def distinct_copy(term: Scalar) -> Scalar:
    """The same value as a different scalar, for a kernel that gives one term to two accumulators."""
    return apply("arith.bitcast", [term], term.type)


def candidates(
    values: Sequence[Scalar], accumulators: Sequence[Scalar], fills: Sequence[Scalar | None]
) -> tuple[Scalar, ...]:
    """Each accumulator's incoming term, if partial results can be merged by feeding them in as terms.

    `fills` has what each accumulator starts from, where that is known.
    """
    incoming = [
        _incoming_terms(value, accumulator, set(accumulators))
        for value, accumulator in zip(values, accumulators, strict=True)
    ]
    if any(len(found) != 1 for found in incoming):
        return ()
    inputs = tuple(found.pop() for found in incoming)
    copies = [
        (at, inputs.index(distinct_copy(each)))
        for at, each in enumerate(inputs)
        if distinct_copy(each) in inputs
    ]
    if len(values) - len(copies) > _MAX_RESULTS or len(copies) > 1:
        return ()
    leaves = (*accumulators, *inputs)
    if not all(each.leaves.isdisjoint(accumulators) for each in inputs) or len(set(leaves)) < len(leaves):
        return ()
    if not all(map(_is_compare_or_select, post_order(values, leaves.__contains__))):
        return ()
    infinities = {at: limit for at, fill in enumerate(fills) if fill and (limit := _infinity(fill))}
    floats = (*_FLOATS, *set(infinities.values()))
    domains = [_INTEGERS if evaluation.is_integer(each.type) else floats for each in values]
    states = np.array(list(product(*domains)))
    before, given = np.broadcast_arrays(states[:, None], states[None, :])
    columns = [*np.moveaxis(before, -1, 0), *np.moveaxis(given, -1, 0)]
    after = np.stack(_evaluate(values, dict(zip(leaves, columns, strict=True))), axis=-1).astype(np.float64)
    # The body only selects, so each result is again a state: `step[state, term]` is its number.
    bits = states.view(np.int64)
    step = (after.view(np.int64)[:, :, None] == bits).all(axis=-1).argmax(axis=-1)
    terms = [at for at, state in enumerate(bits) if all(state[a] == state[b] for a, b in copies)]
    starts = [term for term in terms if all(states[term, at] == limit for at, limit in infinities.items())]
    return inputs if starts and all(_is_mergeable(step, terms, start) for start in starts) else ()


def _infinity(scalar: Scalar) -> float | None:
    if scalar.type[0] not in "fb":
        return None
    limits = {
        identity("arith.maximumf", scalar.type): -np.inf,
        identity("arith.minimumf", scalar.type): np.inf,
    }
    return limits.get(scalar)


def _is_mergeable(step: Any, terms: list[int], start: int) -> bool:
    """Whether the transition table `step` is associative, and has `start` as its identity."""
    reached = np.array([start])
    while len(wider := np.union1d(reached, step[reached][:, terms])) > len(reached):
        reached = wider
    first, second, term = np.ix_(reached, reached, np.array(terms))
    associative = step[first, step[second, term]] == step[step[first, second], term]
    return bool(associative.all() and (step[reached, start] == reached).all())


def _incoming_terms(value: Scalar, accumulator: Scalar, accumulators: set[Scalar]) -> set[Scalar]:
    if value is accumulator:
        return set()
    if value.leaves.isdisjoint(accumulators) or not is_op(value, *_CHOICES):
        return {value}
    return {
        term for option in value.operands[-2:] for term in _incoming_terms(option, accumulator, accumulators)
    }


def _is_compare_or_select(scalar: Scalar) -> bool:
    if not isinstance(scalar, Apply):
        return False
    if scalar.name == "arith.cmpi":
        return not evaluation.INTEGER_PREDICATES[scalar.predicate].startswith("u")
    logical = scalar.type == "i1" and scalar.name in (*_LOGIC, "arith.constant")
    return logical or scalar.name in (*_CHOICES, "arith.cmpf")


def _evaluate(values: Sequence[Scalar], known: dict[Scalar, Any]) -> list[Any]:
    for part in post_order(values, known.__contains__):
        assert isinstance(part, Apply)
        operands = [known[each] for each in part.operands]
        if part.name == "arith.constant":
            known[part] = as_integer(part)
        elif part.name.startswith("arith.cmp"):
            compare = evaluation.compare_floats if part.name == "arith.cmpf" else evaluation.compare_integers
            known[part] = compare(part.predicate, *operands)
        else:
            known[part] = (_CHOICES | _LOGIC)[part.name](*operands)
    return [known[value] for value in values]
