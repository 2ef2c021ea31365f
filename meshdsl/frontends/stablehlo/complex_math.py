"""The functions of complex numbers whose branch cuts or special values are not the C library's in XLA."""

import math
from collections.abc import Callable

from meshdsl.frontends.stablehlo.numbers import call, compare_floats, every, number, parts
from meshdsl.scalar.expressions import Scalar, select


def compare_complex(relation: str, a: Scalar, b: Scalar) -> Scalar:
    """By the real parts, and where those are equal by the imaginary ones."""
    (re, im), (other_re, other_im) = parts(a), parts(b)
    predicate = "une" if relation == "ne" else f"o{relation}"
    by_re, by_im = compare_floats(predicate, re, other_re), compare_floats(predicate, im, other_im)
    return select(compare_floats("oeq", re, other_re), by_im, by_re)


def _clamp(low: Scalar, a: Scalar, high: Scalar) -> Scalar:
    """XLA looks only at the real parts here."""
    a = select(compare_floats("oge", parts(low)[0], parts(a)[0]), low, a)
    return select(compare_floats("ole", parts(a)[0], parts(high)[0]), a, high)


def _abs(a: Scalar) -> Scalar:
    re, im = parts(a)
    size = call("complex.abs", a, type=re.type)
    return select(compare_floats("uno", re, im), number(math.nan, re.type), size)


def _polar(size: Scalar, angle: Scalar, type: str) -> Scalar:
    both = (call("arith.mulf", size, call(name, angle)) for name in ("math.cos", "math.sin"))
    return call("complex.create", *both, type=type)


def _angle(a: Scalar) -> Scalar:
    return call("math.atan2", *reversed(parts(a)))


def _sqrt(a: Scalar) -> Scalar:
    """An imaginary part of -0 lies above the cut."""
    re, im = parts(a)
    above = call("arith.addf", im, number(0, im.type))
    return call("complex.sqrt", call("complex.create", re, above, type=a.type))


def _cbrt(a: Scalar) -> Scalar:
    size = _abs(a)
    return _polar(call("math.cbrt", size), call("arith.divf", _angle(a), number(3, size.type)), a.type)


def _exp(a: Scalar) -> Scalar:
    has_angle = compare_floats("olt", call("math.absf", parts(a)[1]), math.inf)
    return select(has_angle, call("complex.exp", a), number(complex(math.nan, math.nan), a.type))


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    def equals(a: Scalar, value: float) -> Scalar:
        return compare_complex("eq", a, number(value, a.type))

    (re, im), size, angle = parts(exponent), _abs(base), _angle(base)
    damping = call("math.exp", call("arith.negf", call("arith.mulf", im, angle)))
    turn = call("arith.addf", call("arith.mulf", re, angle), call("arith.mulf", im, call("math.log", size)))
    result = _polar(call("arith.mulf", call("math.powf", size, re), damping), turn, base.type)
    grows, shrinks = (
        every([compare_floats(each, re, 0), compare_floats("oeq", im, 0)]) for each in ("ogt", "olt")
    )
    for conditions, value in (
        ([equals(base, 0), grows], 0),
        ([equals(base, math.inf), grows], math.inf),
        ([equals(base, math.inf), shrinks], 0),
        ([equals(base, 1)], 1),
        ([equals(exponent, 0)], 1),
    ):
        result = select(every(conditions), number(value, base.type), result)
    return result


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    radius = call("complex.sqrt", call("complex.add", call("complex.mul", x, x), call("complex.mul", y, y)))
    turned = call("complex.add", x, call("complex.mul", number(1j, y.type), y))
    size, angle = parts(call("complex.log", call("complex.div", turned, radius)))
    return call("complex.create", angle, call("arith.negf", size), type=y.type)


COMPLEX: dict[str, Callable[..., Scalar]] = {
    "abs": _abs,
    "atan2": _atan2,
    "cbrt": _cbrt,
    "clamp": _clamp,
    "exponential": _exp,
    "maximum": lambda a, b: select(compare_complex("gt", a, b), a, b),
    "minimum": lambda a, b: select(compare_complex("lt", a, b), a, b),
    "power": _power,
    "sqrt": _sqrt,
}
