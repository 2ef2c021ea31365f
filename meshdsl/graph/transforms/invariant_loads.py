"""Loop-invariant code motion for the loads and checks of a perfect nest.

A row's index is then loaded and checked once, and a guard loop for it can enclose the whole row.
"""

from meshdsl.errors import Location
from meshdsl.graph.simplification.perfect_nests import PerfectNest
from meshdsl.graph.statements import Body, Check, Load, Statement, operands, perfect_nest, written
from meshdsl.scalar.expressions import Scalar


def hoist_invariant_loads(nest: PerfectNest, location: Location) -> Body:
    depths: dict[Scalar, int] = {variable: depth for depth, variable in enumerate(nest.extents)}
    levels: list[list[Statement]] = [[] for _ in nest.extents]
    changed, checked = written(nest.body), 0
    for each in nest.body:
        depth = len(levels) - 1
        if isinstance(each, Check) or (isinstance(each, Load) and each.buffer not in changed):
            depth = max((depths.get(leaf, 0) for x in operands(each) for leaf in x.leaves), default=0)
        if isinstance(each, Check):
            checked = max(checked, depth)
        elif isinstance(each, Load):
            # It must not overtake the check that makes its subscripts safe.
            is_affine = all(leaf in nest.extents for index in each.indices for leaf in index.leaves)
            depths[each] = depth = depth if is_affine else max(depth, checked)
        levels[depth].append(each)
    body: Body = ()
    for (variable, extent), level in reversed(list(zip(nest.extents.items(), levels, strict=True))):
        body = perfect_nest({variable: range(extent)}, (*level, *body), location)
    return body
