"""Join the tiles of a product that was tiled by hand, so that it is one linalg op.

`for t: for i in [32 t, 32 t + 32)` and `for t: for i in [0, 32): A[32 t + i]` both become one loop.
"""

from dataclasses import replace

import islpy as isl

from meshdsl.emit.kernels.loop_opt.contractions import ContractionNest
from meshdsl.graph.statements import For, accesses, for_loops, replaced, rewrite, stores
from meshdsl.scalar.expressions import Scalar, Variable, constant, substitute
from meshdsl.scalar.linear import linear
from meshdsl.scalar.quasi_affine import Space


def untiled(loop: For) -> ContractionNest | None:
    """The nest without its loops over tiles, if that is a contraction whose one reduction keeps its order."""
    loops = for_loops([loop])
    for tiles in reversed(loops):
        if joined := _joined(tiles):
            (rest,) = replaced((loop,), {tiles: (joined,)})
            assert isinstance(rest, For)
            found = ContractionNest.of(rest) or untiled(rest)
            return found if found and len(found.reductions) == 1 else None
    return None


def _joined(tiles: For) -> For | None:
    """The body, with one loop in it running through all of the tiles."""
    tile, loops = tiles.variable, for_loops(tiles.body)
    holds_one_loop = len(tiles.body) == 1 and isinstance(tiles.body[0], For)
    if not holds_one_loop or any(each.values is not None for each in (tiles, *loops)):
        return None
    if any(tile in store.value.leaves for store in stores(loops)):
        return None
    for points in loops:
        if (pitch := _pitch(tiles, points.variable)) is None:
            continue
        hidden = {tile, points.variable} if pitch else {tile}
        if any(hidden & (each.lower.leaves | each.upper.leaves) for each in loops if each is not points):
            continue
        lower, upper = tile * pitch + points.lower, tile * pitch + points.upper
        start, stop = substitute(lower, {tile: tiles.lower}), substitute(upper, {tile: tiles.upper - 1})
        if _adjoin(tiles, replace(points, lower=lower, upper=upper), start, stop):
            whole = replaced(tiles.body, {points: (replace(points, lower=start, upper=stop),)})
            (result,) = rewrite(whole, {tile: constant(0)})
            assert isinstance(result, For)
            return result
    return None


def _pitch(tiles: For, point: Variable) -> int | None:
    """The `n` for which subscripts use the two variables only as `n * tile + point`."""
    variables, found = {tiles.variable, point}, set()
    for index in (index for access in accesses([tiles]) for index in access.indices):
        terms = linear(index).terms
        if any(term.leaves & variables for term in terms.keys() - variables):
            return None
        if index.leaves & variables:
            found.add(terms.get(tiles.variable, 0) if terms.get(point) == 1 else None)
    return found.pop() if len(found) == 1 else None


def _adjoin(tiles: For, points: For, start: Scalar, stop: Scalar) -> bool:
    """Whether the tiles' points, one after another, are just those from `start` to `stop`."""
    space = Space([tiles.variable, points.variable], {tiles.variable, points.variable})
    spans = []
    for loop in tiles, points, replace(points, lower=start, upper=stop):
        lower, upper = (space.function(bound, space.context) for bound in (loop.lower, loop.upper))
        if lower is None or upper is None:
            return False
        spans.append(
            space.variable(loop.variable).ge_set(lower) & space.variable(loop.variable).lt_set(upper)
        )
    dims, before = isl.dim_type, isl.Map("{ [a] -> [b] : a < b }")
    of_tile, wanted = (
        isl.Map.from_domain(each & space.context).move_dims(dims.out, 0, dims.in_, 1, 1)
        for each in (spans[0] & spans[1], spans[2])
    )
    ascends = of_tile.reverse().apply_range(before).apply_range(of_tile).is_subset(before)
    return bool(ascends and of_tile.range().is_equal(wanted.range()))
