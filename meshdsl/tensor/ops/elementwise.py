"""Look up an elementwise op by its name, its type and the framework's policy.

An op that NumPy or SciPy has as a ufunc goes by that name. To add one, put it in `scalars.NATIVE_OPS` if it
is one MLIR op, and otherwise put its formula in the table of `integer_math`, `float_math` or `complex_math`.
"""

from functools import cache

from meshdsl.tensor.dtypes import BOOL, DType, is_narrow_float, kind
from meshdsl.tensor.ops.complex_math import COMPLEX_OPS
from meshdsl.tensor.ops.float_math import FLOAT_OPS
from meshdsl.tensor.ops.integer_math import INTEGER_OPS
from meshdsl.tensor.ops.number import Number, ScalarFormula, unchanged, where
from meshdsl.tensor.ops.policy import Policy
from meshdsl.tensor.ops.scalars import native_op

_EXACT_POWERS: dict[float, ScalarFormula] = {
    -2: lambda x: 1 / (x * x),
    -1: lambda x: elementwise("reciprocal", x),
    -0.5: lambda x: x.native("rsqrt"),
    0: lambda x: x.like(1),
    0.5: lambda x: x.native("sqrt"),
    1: unchanged,
    2: lambda x: elementwise("square", x),
    3: lambda x: x * x * x,
}


def _scalar_power(base: Number, exponent: Number) -> Number:
    """`power`, where the user gave one exponent for the whole array."""
    known = exponent.known
    if known in base.policy.exact_powers and (base.kind == "f" or (base.kind == "c" and known not in (0, 1))):
        return _EXACT_POWERS[known](base)
    return elementwise("power", base, exponent)


def _ignoring_nan(extremum: str, a: Number, b: Number) -> Number:
    """IEEE 754's `maximumNumber` and `minimumNumber`. Unlike `fmax` and `fmin`, they order -0 before 0."""
    return where(a.is_nan(), b, where(b.is_nan(), a, a.native(extremum, b)))


_ANY_TYPE: dict[str, ScalarFormula] = {
    "positive": unchanged,
    "absolute": abs,
    "square": lambda x: x * x,
    "scalar_power": _scalar_power,
    "expit": lambda x: 1 / ((-x).native("exp") + 1),
    "clip": lambda x, low, high: x.native("maximum", low).native("minimum", high),
    "isnan": Number.is_nan,
    "isinf": Number.is_infinite,
    "isfinite": lambda x: ~(x.is_nan() | x.is_infinite()),
    "equal": Number.eq,
    "not_equal": Number.ne,
    "logical_not": lambda x: ~x.to(BOOL),
    "logical_and": lambda a, b: a.to(BOOL) & b.to(BOOL),
    "logical_or": lambda a, b: a.to(BOOL) | b.to(BOOL),
    "logical_xor": lambda a, b: a.to(BOOL) ^ b.to(BOOL),
}
_REAL: dict[str, ScalarFormula] = {
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "maximum_number": lambda a, b: _ignoring_nan("maximum", a, b),
    "minimum_number": lambda a, b: _ignoring_nan("minimum", a, b),
}


@cache
def formula_of(name: str, dtype: DType, policy: Policy) -> ScalarFormula | None:
    """The op for operands of this type, or None if the library has none."""
    if kind(dtype) == "c":
        own = COMPLEX_OPS[policy.complex_functions]
    else:
        own = _REAL | (FLOAT_OPS if kind(dtype) == "f" else INTEGER_OPS)
    found = own.get(name) or _native(name, dtype) or _ANY_TYPE.get(name)
    if found and found is not unchanged and is_narrow_float(dtype) and policy.widens_narrow_floats:
        return _in_float32(found, dtype)
    return found


def elementwise(name: str, first: Number, *others: Number) -> Number:
    """Applies an op to numbers of one type."""
    if (formula := formula_of(name, first.dtype, first.policy)) is None:
        raise TypeError(f"{name} isn't defined for {first.dtype}")
    return formula(first, *others)


def _native(name: str, dtype: DType) -> ScalarFormula | None:
    op = native_op(name, dtype)
    return None if op is None else lambda first, *others: first.call(op, *others)


def _in_float32(formula: ScalarFormula, narrow: DType) -> ScalarFormula:
    def widened(*operands: Number) -> Number:
        result = formula(*(each.widened() for each in operands))
        return result.to(narrow) if result.kind == "f" else result

    return widened
