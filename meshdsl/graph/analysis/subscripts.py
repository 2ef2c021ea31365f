"""Bound each subscript by a linear function of the loops that may be split."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import islpy as isl

from meshdsl.graph.analysis.dependences import AccessSite, Dependences, find_sites
from meshdsl.graph.kernels import Subscript
from meshdsl.graph.statements import Access, Body, Load, accesses, defined, rewrite, stores
from meshdsl.scalar.expressions import Scalar, Variable, constant
from meshdsl.scalar.linear import linear
from meshdsl.scalar.quasi_affine import Space

Slopes = dict[Variable, Fraction]


def bound_subscript(space: Space, site: AccessSite, dim: int, loops: Mapping[Variable, int]) -> Subscript:
    """The tightest of the bounds that follow one piece of the subscript. `loops` gives their positions."""
    extent, function = site.access.buffer.shape[dim], site.subscripts[dim]
    periodic = isinstance(site.access, Load) and site.access.periodic
    found = []
    if function is not None:
        around = [loop for loop in loops if loop in site.loops]
        for slopes in [*_slopes(space, function, around, through_floors=True), {}]:
            divisor = math.lcm(*(slope.denominator for slope in slopes.values()))
            terms = {loop: int(slope * divisor) for loop, slope in slopes.items()}
            if rest := space.bounds(_remainder(space, function, divisor, terms), site.domain):
                positions = tuple((loops[loop], coefficient) for loop, coefficient in terms.items())
                found.append(Subscript(positions, rest[0], rest[-1], divisor, periodic))
    whole = Subscript((), 0, extent - 1)
    return min(found if periodic and found else [*found, whole], key=width)


def width(subscript: Subscript) -> int:
    """How many indices one iteration may reach."""
    return (subscript.high - subscript.low) // subscript.divisor + 1


def _slopes(space: Space, function: isl.PwAff, loops: list[Variable], through_floors: bool) -> list[Slopes]:
    def slope(piece: isl.Aff, loop: Variable) -> Fraction:
        total = Fraction(str(piece.get_coefficient_val(isl.dim_type.in_, space.variables.index(loop))))
        for floor in range(piece.dim(isl.dim_type.div) if through_floors else 0):
            if factor := Fraction(str(piece.get_coefficient_val(isl.dim_type.div, floor))):
                total += factor * slope(piece.get_div(floor), loop)
        return total

    return [
        {loop: rise for loop in loops if (rise := slope(piece, loop))} for _, piece in function.get_pieces()
    ]


def _remainder(space: Space, function: isl.PwAff, divisor: int, terms: Mapping[Variable, int]) -> isl.PwAff:
    remainder = function.mul(space.number(divisor))
    for loop, coefficient in terms.items():
        remainder = remainder.sub(space.variable(loop).mul(space.number(coefficient)))
    return remainder


def linearize_subscripts(body: Body) -> Body:
    """The body with linear subscripts wherever that means the same, if need be by making a load periodic.

    So `A[(i + n - 1) mod n]` becomes `A[i - 1]`, and the neighbour at the far end becomes a halo.
    """
    variables = {each for each in defined(body) if isinstance(each, Variable)}
    stored = {store.buffer for store in stores(body)}
    bent = {
        access
        for access in accesses(body)
        if any(not linear(index).terms.keys() <= variables for index in access.indices)
    }
    if not bent:
        return body
    dependences = Dependences(body)
    if unsure := {access for access in bent if not dependences.sites[access].certain}:
        # A line that fits where a subscript is in range may hide that it leaves its array elsewhere.
        space = dependences.space
        for site in find_sites(space, body, space.context):
            if site.access in unsure and _is_narrowed(site, dependences):
                bent.remove(site.access)

    def straighten(old: Access, new: Access) -> Access:
        if old not in bent or (isinstance(new, Load) and new.padding):
            return new
        site, indices, periodic = dependences.sites[old], list(new.indices), False
        for dim in range(len(indices)):
            if (line := _line(dependences.space, site, dim)) and not (line[1] and new.buffer in stored):
                indices[dim], periodic = line[0], periodic or line[1]
        new = replace(new, indices=tuple(indices))
        return replace(new, periodic=True) if periodic and isinstance(new, Load) else new

    return rewrite(body, {}, straighten)


def _is_narrowed(site: AccessSite, dependences: Dependences) -> bool:
    return not (site.domain & dependences.space.context).is_subset(dependences.sites[site.access].domain)


def _line(space: Space, site: AccessSite, dim: int) -> tuple[Scalar, bool] | None:
    """A linear index that is the subscript, and whether that holds only modulo the dimension's extent."""
    extent, function = site.access.buffer.shape[dim], site.subscripts[dim]
    if function is None:
        return None
    for slopes in _slopes(space, function, list(site.loops), through_floors=False):
        if not slopes or any(slope.denominator != 1 for slope in slopes.values()):
            continue
        terms = {loop: int(slope) for loop, slope in slopes.items()}
        remainder = _remainder(space, function, 1, terms)
        line = sum((loop * coefficient for loop, coefficient in terms.items()), constant(0))
        if (offsets := space.bounds(remainder, site.domain)) and len(offsets) == 1:
            return line + offsets[0], False
        offsets = space.bounds(remainder.mod_val(isl.Val(str(extent))), site.domain)
        reach = space.bounds(function.sub(remainder), site.domain)
        if offsets and reach and len(offsets) == 1 and len(reach) <= 2 * extent:
            middle = (reach[0] + reach[-1]) // 2 + offsets[0]
            return line + (offsets[0] - middle // extent * extent), True
    return None
