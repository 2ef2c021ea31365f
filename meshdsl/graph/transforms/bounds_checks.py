"""Insert run-time bounds checks for the subscripts that can't be proved to be in bounds.

Each check is hoisted as far as it can be decided, so a slice at a run-time offset is checked once.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import islpy as isl

from meshdsl.errors import Location
from meshdsl.graph.analysis.conditions import as_condition
from meshdsl.graph.analysis.dependences import AccessSite, find_sites
from meshdsl.graph.analysis.intervals import Intervals
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    Check,
    If,
    Load,
    Statement,
    Store,
    all_operands,
    bodies,
    is_padded,
    iteration_space,
    loads,
    operands,
    replaced,
    transitive_leaves,
    walk,
    with_bodies,
)
from meshdsl.scalar.expressions import Scalar, Symbol, as_integer, binary, compare, is_speculatable
from meshdsl.scalar.quasi_affine import Space
from meshdsl.scalar.ranges import is_within

SubscriptRef = tuple[Access, int]
"""A subscript, as its access and its dimension."""


def index_check(index: Scalar, extent: Scalar | int, name: str, dim: int, location: Location) -> Check:
    known = extent if isinstance(extent, int) else as_integer(extent)
    return Check(compare("ult", index, extent), index_message(known, name, dim, location))


def index_message(extent: int | None, name: str, dim: int, location: Location) -> str:
    last = "its last index" if extent is None else extent - 1
    return f'{location}: an index into dimension {dim} of "{name}" is not in 0 to {last}'


class ViewCheck(Check):
    """A check against a view's bounds that depends only on loop variables. Most are proved later."""


def view_check(index: Scalar, extent: Scalar, name: str, dim: int, location: Location) -> Check | None:
    """A subscript may leave a view and yet stay in its buffer, where the buffer's check would miss it."""
    check = index_check(index, extent, name, dim, location)
    if any(isinstance(leaf, Load) for leaf in index.leaves):
        return None if is_within(index, as_integer(extent) or 0) else check
    inside = binary("arith.andi", compare("sge", index, 0), compare("slt", index, extent))
    return None if as_integer(inside) else ViewCheck(inside, check.message)


def resolve_view_checks(body: Body) -> Body:
    """Drops each `ViewCheck` that always holds, and hoists others out of their loops where that is exact."""
    result: list[Statement] = []
    for statement in body:
        alone: Body = (statement,)
        checks: set[Check] = {each for each in walk(alone) if isinstance(each, ViewCheck)}
        if checks:
            space = iteration_space(alone)
            # At any one time, each load has one value.
            snapshot = Space(space.variables, set(space.variables))
            possible = failing_iterations(snapshot, alone, checks)
            checks = {check for check, site in possible.items() if not site.domain.is_empty()}
            for check, site in failing_iterations(space, alone, checks).items():
                if site.unconditional and (in_bounds := _complement(space, site.domain.params())):
                    result.append(Check(in_bounds, check.message))
                    checks.remove(check)
            alone = replaced(alone, {each: () for each in possible if each not in checks})
        result += alone
    return tuple(result)


def failing_iterations(space: Space, body: Body, checks: Collection[Check]) -> dict[Check, AccessSite]:
    """The iterations in which each check may fail."""
    nowhere = Location("")
    marks = {Store(Buffer("", (), "i1", nowhere), (), check.condition, nowhere): check for check in checks}
    branches: dict[Statement, Body] = {
        check: (If(check.condition, (), (mark,), nowhere),) for mark, check in marks.items()
    }
    sites = find_sites(space, replaced(body, branches), space.context)
    return {
        marks[site.access]: replace(site, domain=site.domain & space.context)
        for site in sites
        if isinstance(site.access, Store) and site.access in marks
    }


def hoisted_checks(statement: Statement, assumptions: Sequence[Scalar]) -> list[Check]:
    """The checks that can be made before the statement runs. The assumptions are known to hold there."""
    controlling = (
        scalar
        for each in walk([statement])
        for scalar in (each.indices if isinstance(each, Load | Store) else operands(each))
    )
    if not any(isinstance(leaf, Symbol | Load) for scalar in controlling for leaf in scalar.leaves):
        return []
    return _place_checks(statement, None, assumptions)[0]


def insert_checks_of(statement: Statement, loads: Collection[Access], assumptions: Sequence[Scalar]) -> Body:
    """The statement with all the checks of some loads, which are about to be folded away."""
    places = {(load, dim) for load in loads for dim in range(len(load.indices))}
    ahead, rest = _place_checks(statement, places, assumptions)
    return (*ahead, _checked_inside(statement, rest, ()))


def insert_inner_checks(body: Body, *, of_loaded: bool) -> Body:
    """Adds the checks that can't be hoisted. Without `of_loaded`, it skips indirect subscripts."""
    present = {each.condition for each in walk(body) if isinstance(each, Check)}

    def wanted(place: SubscriptRef) -> bool:
        return of_loaded or not any(isinstance(leaf, Load) for leaf in place[0].indices[place[1]].leaves)

    return tuple(
        _checked_inside(each, set(filter(wanted, _place_checks(each, None)[1])), present) for each in body
    )


def _checked_inside(
    statement: Statement, places: Collection[SubscriptRef], present: Collection[Scalar]
) -> Statement:
    def checked(statements: Body) -> Body:
        result: list[Statement] = []
        for each in statements:
            checks, rest = _place_checks(each, places)
            result += [check for check in checks if check.condition not in present]
            result.append(_checked_inside(each, rest, present))
        return tuple(result)

    return with_bodies(statement, list(map(checked, bodies(statement)))) if places else statement


def _place_checks(
    statement: Statement, places: Collection[SubscriptRef] | None, assumptions: Sequence[Scalar] = ()
) -> tuple[list[Check], set[SubscriptRef]]:
    """The checks to make ahead of the statement, and the places whose checks belong inside it."""
    space = iteration_space((statement,))
    domain = space.context
    used = transitive_leaves(all_operands([statement]))
    for assumption in reversed(assumptions):
        if assumption.leaves & used and (holds := space.function(assumption, domain)) is not None:
            used |= assumption.leaves
            domain &= holds.non_zero_set()
    checks: dict[Scalar, Check] = {}
    rest, intervals = set(), _constant_intervals(statement)
    for site in find_sites(space, (statement,), domain):
        access, buffer = site.access, site.access.buffer
        if is_padded(access):
            continue
        for dim, (index, extent) in enumerate(zip(access.indices, buffer.shape, strict=True)):
            if places is not None and (access, dim) not in places:
                continue
            if intervals and intervals.is_within(index, extent):
                continue
            outside = _out_of_bounds(space, site, dim)
            if is_within(index, extent) if outside is None else outside.is_empty():
                continue
            check = index_check(index, extent, buffer.name, dim, access.location)
            if access is statement:
                checks.setdefault(check.condition, check)
            elif site.unconditional and outside is not None and (in_bounds := _complement(space, outside)):
                checks.setdefault(in_bounds, Check(in_bounds, check.message))
            else:
                rest.add((access, dim))
    return list(checks.values()), rest


def _constant_intervals(statement: Statement) -> Intervals | None:
    """They prove more than isl only where a constant is read."""
    return Intervals([statement]) if any(each.buffer.table for each in loads([statement])) else None


def _out_of_bounds(space: Space, site: AccessSite, dim: int) -> isl.Set | None:
    """The values of the parameters for which the subscript may leave its dimension, if it is quasi-affine."""
    if (subscript := site.subscripts[dim]) is None:
        return None
    inside = space.within(subscript, range(site.access.buffer.shape[dim]))
    return ((site.domain & space.context) - inside).params()


def _complement(space: Space, values: isl.Set) -> Scalar | None:
    """The condition that the parameters lie outside the set, or None if computing it might divide by zero."""
    condition = compare("eq", as_condition(values, space), 0)
    return condition if is_speculatable(condition) else None
