"""Peel off the iterations of a nest in which no store is in range, and keep just their checks.

A kernel's loops span only what its stores can reach, so it would skip those checks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from meshdsl.errors import Location
from meshdsl.graph.analysis.conditions import as_condition
from meshdsl.graph.statements import (
    Body,
    Buffer,
    Check,
    Declare,
    For,
    If,
    Load,
    Statement,
    Store,
    While,
    bodies,
    for_loops,
    iteration_space,
    map_statements,
    operands,
    replaced,
    rewrite,
    transitive_leaves,
    walk,
    with_bodies,
)
from meshdsl.graph.transforms.bounds_checks import failing_iterations
from meshdsl.scalar.expressions import Scalar, Variable, binary, compare, constant, is_speculatable

_FALSE, _TRUE = constant(0, "i1"), constant(1, "i1")


def skipped_checks(body: Body, spans: Mapping[Variable, range]) -> list[Body]:
    """For each check that may fail outside a loop's span: those iterations, with nothing but that check."""
    found: list[Body] = []
    for loop in for_loops(body):
        if (span := spans.get(loop.variable)) is not None and span != loop.values:
            before = replace(loop, upper=binary("arith.minsi", loop.upper, span.start))
            after = replace(loop, lower=binary("arith.maxsi", loop.lower, span.stop))
            for outside in (before, after):
                found += check_slices(replaced(body, {loop: (outside,)}), among=(outside,))
    return found


def check_slices(body: Body, among: Body) -> Iterator[Body]:
    """For each check `among` some statements that may fail, its backward slice of the body."""
    for check in walk(among):
        if isinstance(check, Check):
            alone = _slice(body, check, set())
            if not all(
                each.domain.is_empty()
                for each in failing_iterations(iteration_space(alone), alone, {check}).values()
            ):
                yield alone


def clip_loops(body: Body, spans: Mapping[Variable, range]) -> Body:
    def clipped(each: Statement) -> Statement:
        if not isinstance(each, For) or (span := spans.get(each.variable)) is None:
            return each
        lower = binary("arith.maxsi", each.lower, span.start)
        return replace(each, lower=lower, upper=binary("arith.minsi", each.upper, span.stop))

    return map_statements(body, clipped)


def check_as_reduction(alone: Body, location: Location) -> Statement:
    """Turns a check's slice into an or-reduction of failures, which can be split, and one check of that.

    It runs only if the bounds of its loops let it fail.
    """
    (check,) = (each for each in walk(alone) if isinstance(each, Check))
    flag, at = Buffer.of_shape("out of range", (), "i1", location), (constant(0),)
    so_far, failed = Load("i1", flag, at, location), Load("i1", flag, at, location)
    update = Store(flag, at, binary("arith.ori", so_far, _negated(check.condition)), location)
    statements = (
        Declare(flag),
        Store(flag, at, _FALSE, location),
        *_renamed(replaced(alone, {check: (so_far, update)})),
        failed,
        Check(_negated(failed), check.message),
    )
    space = iteration_space(alone)
    possible = compare(
        "ne", as_condition(failing_iterations(space, alone, {check})[check].domain.params(), space), 0
    )
    return If(possible if is_speculatable(possible) else _TRUE, statements, (), location)


def _negated(condition: Scalar) -> Scalar:
    return binary("arith.xori", condition, _TRUE)


def _slice(body: Body, check: Check, needed: set[Scalar]) -> Body:
    """`needed` gathers the scalars that later statements use."""
    kept: list[Statement] = []
    for each in reversed(body):
        holds_it = check in walk([each])
        if holds_it or (isinstance(each, Load) and each in needed):
            needed |= transitive_leaves(operands(each))
            inner = [_slice(part, check, needed) for part in reversed(bodies(each))]
            kept.append(with_bodies(each, inner[::-1]))
    return tuple(reversed(kept))


def _renamed(body: Body) -> Body:
    """With new loop names, so that directives on the source's loops don't match them."""
    loops = [each.variable for each in walk(body) if isinstance(each, For | While)]
    new = {each: Variable(each.type, f"{each.name} out of range") for each in loops}

    def relabelled(each: Statement) -> Statement:
        return replace(each, variable=new[each.variable]) if isinstance(each, For | While) else each

    replacements: dict[Scalar, Scalar] = dict(new.items())
    return map_statements(rewrite(body, replacements), relabelled)
