"""Recognise scans: perfect nests in which one loop carries nothing but running totals of associative ops.

A total is either the element that the iteration before stored, or an accumulator that each one updates.

    for i: y[i] = y[i - 1] + x[i]            for i: s = s + x[i]; y[i] = s
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from meshdsl.graph.analysis.reductions import combiner_of
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Check,
    For,
    Load,
    Store,
    band,
    loads,
    operands,
    rewrite,
    static_span,
    stores,
)
from meshdsl.scalar.expressions import Apply, Scalar, Variable, apply, post_order, substitute
from meshdsl.scalar.linear import linear, same_indices

_TERM = "scan_term"


def scan_term(term: Scalar, position: int) -> Scalar:
    """The same value. It declares that the update which adds it to the total at `position` is associative."""
    return apply("arith.bitcast", [term], term.type, attributes=((_TERM, f"{position} : i64"),))


class RunningTotal(NamedTuple):
    previous: Load
    store: Store
    combiner: str | None
    """The op that updates it. If there is none, the front end has declared its `term`."""
    term: Scalar | None = None


@dataclass(frozen=True)
class ScanNest:
    loops: tuple[For, ...]
    along: int
    """The position of the loop that carries the totals."""
    statements: Body
    """One iteration. No load in it follows a store of the same element."""
    totals: tuple[RunningTotal, ...]


def as_scan(body: Body, along: int) -> ScanNest | None:
    """The other loops of such a nest are parallel."""
    loops = band(body)
    if along >= len(loops) or any(loop.values or not static_span(loop) for loop in loops):
        return None
    levels = (body, *(loop.body for loop in loops))
    plain = [each for level in levels for each in level if each not in loops]
    written = {each.buffer: each for each in stores(plain)}
    if not all(isinstance(each, Load | Store | Check) for each in plain) or len(written) < len(stores(plain)):
        return None
    if any(each.buffer in written and each not in loops[-1].body for each in loads(plain)):
        return None
    variables = [loop.variable for loop in loops]
    if not all(_is_plain(each, variables, along) for each in written.values()):
        return None
    statements, previous = _forwarded(tuple(plain)), dict[Buffer, Load]()
    written = {each.buffer: each for each in stores(statements)}
    for load in (each for each in loads(statements) if each.buffer in written):
        indices = written[load.buffer].indices
        before = tuple(substitute(each, {variables[along]: variables[along] - 1}) for each in indices)
        if same_indices(load.indices, before):
            previous[load.buffer] = load
        elif not same_indices(load.indices, indices):
            return None
    state = set(previous.values())
    steering = (x for each in statements if not isinstance(each, Store) for x in operands(each))
    if not state or not all(state.isdisjoint(each.leaves) for each in steering):
        return None
    totals = _classified([(previous[buffer], x) for buffer, x in written.items() if buffer in previous])
    return ScanNest(tuple(loops), along, statements, totals) if totals else None


def _is_plain(store: Store, variables: Sequence[Variable], along: int) -> bool:
    """Whether each loop steps through a dimension of its own. That of an accumulator's scan has none."""
    forms = [linear(each).terms for each in store.indices]
    used = [variable for terms in forms for variable in terms]
    others = {*variables} - {variables[along]}
    unit_steps = all(list(map(abs, terms.values())) in ([], [1]) for terms in forms)
    return unit_steps and len(set(used)) == len(used) and others <= set(used) <= set(variables)


def _forwarded(statements: Body) -> Body:
    """Without the loads of elements that the iteration has already loaded or stored."""
    seen: list[Access] = []
    written = {each.buffer for each in stores(statements)}

    def forward(_: Access, access: Access) -> Scalar | Store:
        for earlier in reversed(seen) if isinstance(access, Load) and access.buffer in written else ():
            if earlier.buffer is access.buffer and same_indices(earlier.indices, access.indices):
                return earlier.value if isinstance(earlier, Store) else earlier
        seen.append(access)
        return access

    return tuple(dict.fromkeys(rewrite(statements, {}, forward)))


def _classified(updates: Sequence[tuple[Load, Store]]) -> tuple[RunningTotal, ...]:
    """Empty unless every update is associative."""
    state = {load for load, _ in updates}
    terms = [each for each in post_order(store.value for _, store in updates) if _is_term(each)]
    if not terms:
        totals = [RunningTotal(load, store, combiner_of(store.value, load)) for load, store in updates]
        # Where a complex product overflows depends on both parts of what came before.
        is_known = all(each.combiner not in (None, "complex.mul") for each in totals)
        return tuple(totals) if is_known and all(state & x.value.leaves == {y} for y, x in updates) else ()
    parts = list(post_order((store.value for _, store in updates), _is_term))
    if any(not isinstance(each, Apply) and each not in state for each in parts):
        return ()
    if len(terms) != len(updates) or any(not state.isdisjoint(each.leaves) for each in terms):
        return ()
    # The front end stores the totals in the order of their terms.
    terms.sort(key=lambda each: each.attributes if isinstance(each, Apply) else ())
    return tuple(RunningTotal(*update, None, term) for update, term in zip(updates, terms, strict=True))


def _is_term(scalar: Scalar) -> bool:
    return isinstance(scalar, Apply) and _TERM in dict(scalar.attributes)
