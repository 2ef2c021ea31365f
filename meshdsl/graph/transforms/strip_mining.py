"""Strip-mine a loop, so that a store through `floordiv` or `mod` gets linear subscripts.

`for i: A[i floordiv 4, i mod 4] = …` becomes `for i: for r in 0 to 4: A[i, r] = …`.
"""

from dataclasses import replace

from meshdsl.graph.statements import Body, For, replaced, rewrite, static_span, stores
from meshdsl.scalar.expressions import Variable, as_integer, binary, constant, is_op, post_order
from meshdsl.scalar.linear import linear

_DIVISIONS = ("arith.floordivsi", "arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_MAX_UNROLLED = 2
"""Up to this many strips, as in a rotation, each become a loop: index-set splitting."""


def strip_mine(body: Body, loop: For) -> Body | None:
    """The body with this loop of it cut, if a store divides the loop's variable."""
    span, period = static_span(loop), _period(loop)
    if not span or not period:
        return None
    width, shift = period
    strips = range((span[0] + shift) // width, (span[-1] + shift) // width + 1)
    if len(strips) == 1:
        return None
    if len(strips) <= _MAX_UNROLLED:
        middle = constant(strips[1] * width - shift)
        second = Variable("index", loop.variable.name)
        rest = For(second, middle, loop.upper, rewrite(loop.body, {loop.variable: second}), loop.location)
        return replaced(body, {loop: (replace(loop, upper=middle), rest)})

    strip, within = Variable("index", loop.variable.name), Variable("index", f"{loop.variable.name}.within")
    first, lower, upper = strip * width - shift, constant(0), constant(width)
    if (span.start + shift) % width:
        lower = binary("arith.maxsi", loop.lower - first, lower)
    if (span.stop + shift) % width:
        upper = binary("arith.minsi", loop.upper - first, upper)
    inner = For(within, lower, upper, rewrite(loop.body, {loop.variable: first + within}), loop.location)
    outer = For(strip, constant(strips.start), constant(strips.stop), (inner,), loop.location)
    return replaced(body, {loop: (outer,)})


def _period(loop: For) -> tuple[int, int] | None:
    """The largest `width`, and its `shift`, for which a store computes `(variable + shift) / width`."""
    found = []
    for part in post_order(index for store in stores(loop.body) for index in store.indices):
        if is_op(part, *_DIVISIONS):
            dividend, width = linear(part.operands[0]), as_integer(part.operands[1]) or 0
            if dividend.terms == {loop.variable: 1} and width > 1:
                found.append((width, dividend.offset))
    return max(found, default=None)
