"""Bound subscripts by linear functions of the splittable loops, and rewrite them as linear where they are."""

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
    """The tightest bound with the slopes of one piece of the subscript. `loops` gives their positions."""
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
    everything = Subscript((), 0, extent - 1)
    return min(found if periodic and found else [*found, everything], key=width)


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
    """Rewrites quasi-affine subscripts as linear ones, and makes a load periodic if that is needed.

    So `A[(i + n - 1) mod n]` becomes `A[i - 1]`, and the neighbour at the far end becomes a halo.
    """
    variables = {each for each in defined(body) if isinstance(each, Variable)}
    stored = {store.buffer for store in stores(body)}
    nonlinear = {
        access
        for access in accesses(body)
        if any(not linear(index).terms.keys() <= variables for index in access.indices)
    }
    if not nonlinear:
        return body
    dependences = Dependences(body)
    if unsure := {access for access in nonlinear if not dependences.sites[access].unconditional}:
        # A form that is exact where a subscript is in bounds may hide that it is out of bounds elsewhere.
        space = dependences.space
        for site in find_sites(space, body, space.context):
            if site.access in unsure and _is_narrowed(site, dependences):
                nonlinear.remove(site.access)

    def linearize(old: Access, new: Access) -> Access:
        if old not in nonlinear or (isinstance(new, Load) and new.padding):
            return new
        site, indices, periodic = dependences.sites[old], list(new.indices), False
        for dim in range(len(indices)):
            if (form := _linear_form(dependences.space, site, dim)) and not (
                form[1] and new.buffer in stored
            ):
                indices[dim], periodic = form[0], periodic or form[1]
        new = replace(new, indices=tuple(indices))
        return replace(new, periodic=True) if periodic and isinstance(new, Load) else new

    return rewrite(body, {}, linearize)


def _is_narrowed(site: AccessSite, dependences: Dependences) -> bool:
    """Whether the analysis has dropped iterations of the site, on the grounds that they are out of bounds."""
    return not (site.domain & dependences.space.context).is_subset(dependences.sites[site.access].domain)


def _linear_form(space: Space, site: AccessSite, dim: int) -> tuple[Scalar, bool] | None:
    """The subscript as a linear index, and whether that holds only modulo the dimension's extent."""
    extent, function = site.access.buffer.shape[dim], site.subscripts[dim]
    if function is None:
        return None
    for slopes in _slopes(space, function, list(site.loops), through_floors=False):
        if not slopes or any(slope.denominator != 1 for slope in slopes.values()):
            continue
        terms = {loop: int(slope) for loop, slope in slopes.items()}
        remainder = _remainder(space, function, 1, terms)
        form = sum((loop * coefficient for loop, coefficient in terms.items()), constant(0))
        if (offsets := space.bounds(remainder, site.domain)) and len(offsets) == 1:
            return form + offsets[0], False
        offsets = space.bounds(remainder.mod_val(isl.Val(str(extent))), site.domain)
        reach = space.bounds(function.sub(remainder), site.domain)
        if offsets and reach and len(offsets) == 1 and len(reach) <= 2 * extent:
            middle = (reach[0] + reach[-1]) // 2 + offsets[0]
            return form + (offsets[0] - middle // extent * extent), True
    return None
