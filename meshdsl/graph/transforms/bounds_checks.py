"""Check, at run time, the subscripts that are not known to stay inside their buffers.

Each check stands as far out as it can be decided, so a slice at a run-time offset is checked once.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import islpy as isl

from meshdsl.errors import Location
from meshdsl.graph.analysis.conditions import as_condition
from meshdsl.graph.analysis.dependences import AccessSite, find_sites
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
    iteration_space,
    operands,
    replaced,
    transitive_leaves,
    walk,
    with_bodies,
)
from meshdsl.scalar.expressions import Scalar, Symbol, as_integer, binary, compare, is_speculatable
from meshdsl.scalar.quasi_affine import Space, is_within

SubscriptRef = tuple[Access, int]
"""A subscript, as its access and its dimension."""


def index_check(index: Scalar, extent: Scalar | int, name: str, dim: int, location: Location) -> Check:
    known = extent if isinstance(extent, int) else as_integer(extent)
    return Check(compare("ult", index, extent), index_message(known, name, dim, location))


def index_message(extent: int | None, name: str, dim: int, location: Location) -> str:
    last = "its last index" if extent is None else extent - 1
    return f'{location}: an index into dimension {dim} of "{name}" is not in 0 to {last}'


class ViewCheck(Check):
    """Of a subscript that follows from loops alone. Most can be proved, once those have been read."""


def view_check(index: Scalar, extent: Scalar, name: str, dim: int, location: Location) -> Check | None:
    """A subscript may leave a view and yet stay in its buffer, where no later check would see it."""
    check = index_check(index, extent, name, dim, location)
    if any(isinstance(leaf, Load) for leaf in index.leaves):
        return None if is_within(index, as_integer(extent) or 0) else check
    inside = binary("arith.andi", compare("sge", index, 0), compare("slt", index, extent))
    return None if as_integer(inside) else ViewCheck(inside, check.message)


def resolve_view_checks(body: Body) -> Body:
    """Drops those that hold, and moves others ahead of their loops where that decides the same."""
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
                if site.certain and (fine := _avoids(space, site.domain.params())):
                    result.append(Check(fine, check.message))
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


def hoisted_checks(statement: Statement, facts: Sequence[Scalar]) -> list[Check]:
    """Those that can be decided before the statement runs. `facts` are conditions that hold there."""
    steering = (
        scalar
        for each in walk([statement])
        for scalar in (each.indices if isinstance(each, Load | Store) else operands(each))
    )
    if not any(isinstance(leaf, Symbol | Load) for scalar in steering for leaf in scalar.leaves):
        return []
    return _decide(statement, None, facts)[0]


def insert_checks_of(statement: Statement, loads: Collection[Access], facts: Sequence[Scalar]) -> Body:
    """With all the checks of some loads, which are about to be folded away."""
    places = {(load, dim) for load in loads for dim in range(len(load.indices))}
    ahead, rest = _decide(statement, places, facts)
    return (*ahead, _checked_inside(statement, rest, ()))


def insert_inner_checks(body: Body, *, of_loaded: bool) -> Body:
    """Adds those that `checks_ahead` can't make. Without `of_loaded`, none for subscripts that it loads."""
    present = {each.condition for each in walk(body) if isinstance(each, Check)}

    def wanted(place: SubscriptRef) -> bool:
        return of_loaded or not any(isinstance(leaf, Load) for leaf in place[0].indices[place[1]].leaves)

    return tuple(_checked_inside(each, set(filter(wanted, _decide(each, None)[1])), present) for each in body)


def _checked_inside(
    statement: Statement, places: Collection[SubscriptRef], present: Collection[Scalar]
) -> Statement:
    def checked(statements: Body) -> Body:
        result: list[Statement] = []
        for each in statements:
            checks, rest = _decide(each, places)
            result += [check for check in checks if check.condition not in present]
            result.append(_checked_inside(each, rest, present))
        return tuple(result)

    return with_bodies(statement, list(map(checked, bodies(statement)))) if places else statement


def _decide(
    statement: Statement, places: Collection[SubscriptRef] | None, facts: Sequence[Scalar] = ()
) -> tuple[list[Check], set[SubscriptRef]]:
    """The checks to make ahead of the statement, and the places whose checks belong inside it."""
    space = iteration_space((statement,))
    domain = space.context
    used = transitive_leaves(all_operands([statement]))
    for fact in reversed(facts):
        if fact.leaves & used and (holds := space.function(fact, domain)) is not None:
            used |= fact.leaves
            domain &= holds.non_zero_set()
    checks: dict[Scalar, Check] = {}
    rest = set()
    for site in find_sites(space, (statement,), domain):
        access, buffer = site.access, site.access.buffer
        if isinstance(access, Load) and (access.padding or access.periodic):
            continue
        for dim, (index, extent) in enumerate(zip(access.indices, buffer.shape, strict=True)):
            if places is not None and (access, dim) not in places:
                continue
            straying = _straying(space, site, dim)
            if is_within(index, extent) if straying is None else straying.is_empty():
                continue
            check = index_check(index, extent, buffer.name, dim, access.location)
            if access is statement:
                checks.setdefault(check.condition, check)
            elif site.certain and straying is not None and (fine := _avoids(space, straying)):
                checks.setdefault(fine, Check(fine, check.message))
            else:
                rest.add((access, dim))
    return list(checks.values()), rest


def _straying(space: Space, site: AccessSite, dim: int) -> isl.Set | None:
    """The values of the parameters for which the subscript may leave its dimension, if it is quasi-affine."""
    if (subscript := site.subscripts[dim]) is None:
        return None
    inside = space.within(subscript, range(site.access.buffer.shape[dim]))
    return ((site.domain & space.context) - inside).params()


def _avoids(space: Space, values: isl.Set) -> Scalar | None:
    """Nothing if computing it out here might divide by zero."""
    condition = compare("eq", as_condition(values, space), 0)
    return condition if is_speculatable(condition) else None
