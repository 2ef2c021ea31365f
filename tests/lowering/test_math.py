"""Every op of the `math` dialect, on every float type."""

import math

import ml_dtypes
import numpy as np
import pytest
from mlir.dialects import math as dialect

from meshdsl.support.element_types import DTYPES
from tests.runtime.jobs import elementwise

ERRORS = {"f64": 1e-14, "f32": 1e-6, "f16": 2e-3, "bf16": 2e-2}
AS_IN_NUMPY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh asin acos atan asinh "
    "acosh atanh ceil floor trunc"
)
UNARY = {
    **{name: getattr(np, name) for name in AS_IN_NUMPY.split()},
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc")},
    "absf": np.abs,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "roundeven": np.rint,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
BINARY = {"atan2": np.atan2, "powf": np.power, "copysign": np.copysign}
OTHERS = {
    "%r = math.fma %a, %k, %a : T": lambda x: x * 1.5 + x,
    "%r = math.clampf %a to [%low, %k] : T": lambda x: np.clip(x, -0.5, 1.5),
    "%r, %unused = math.sincos %a : T": np.sin,
    "%unused, %r = math.sincos %a : T": np.cos,
    "%n = arith.constant -3 : i32\n%r = math.fpowi %a, %n : T, i32": lambda x: x**-3,
    "%n = arith.constant 2 : i64\n%r = math.fpowi %a, %n : T, i64": lambda x: x**2,
    "%i = linalg.index 0 : index\n%n = arith.index_cast %i : index to i64\n%m = arith.constant 3 : i64\n"
    "%e = arith.andi %n, %m : i64\n%r = math.fpowi %a, %e : T, i64": lambda x: x ** (np.arange(len(x)) & 3),
}
POWERS = {
    f"%n = arith.constant {n} : T\n%r = math.powf %a, %n : T": lambda x, n=n: x ** np.full_like(x, n)
    for n in (1.0, 2.0, 3.0, 4.0, 0.5, -0.5, -1.0, -2.0, -3.0, 12.0)
}
PREDICATES = ("isnan", "isinf", "isfinite", "isnormal")
ON_INTEGERS = {
    "math.ipowi %a, %three": lambda x: x**3,
    "math.absi %a": abs,
    "math.ctpop %a": lambda x: (x % 2**32).bit_count(),
    "math.ctlz %a": lambda x: 32 - (x % 2**32).bit_length(),
    "math.cttz %a": lambda x: (x & -x).bit_length() - 1 if x else 32,
    "arith.floordivsi %a, %three": lambda x: x // 3,
    "arith.ceildivsi %a, %three": lambda x: -(-x // 3),
}


def check(cases, element):
    """The array is long enough for both the vector loop and its remainder."""
    x = np.tile([1e-4, 0.3, -0.7, 1.5, 2.5, 0, np.inf, -np.inf, np.nan], 15).astype(DTYPES[element])
    constants = "%k = arith.constant 1.5 : T\n%low = arith.constant -0.5 : T\n"
    results = elementwise([(constants + body).replace("T", element) for body in cases], x, element)
    for (body, function), result in zip(cases.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64)).astype(x.dtype).astype(np.float64)
        np.testing.assert_allclose(result.astype(np.float64), expected, rtol=ERRORS[element], err_msg=body)


@pytest.mark.slow
@pytest.mark.parametrize("element", ERRORS)
def test_functions(element):
    check({f"%r = math.{name} %a : T": each for name, each in UNARY.items()} | OTHERS | POWERS, element)


@pytest.mark.slow
@pytest.mark.parametrize("element", ERRORS)
@pytest.mark.parametrize("operands", ["%a, %k", "%k, %a", "%a, %a"])
def test_functions_of_two_arguments_of_which_one_may_be_constant(operands, element):
    def applied(function):
        return lambda x: function(*(x if each == "%a" else 1.5 for each in operands.split(", ")))

    check({f"%r = math.{name} {operands} : T": applied(each) for name, each in BINARY.items()}, element)


@pytest.mark.parametrize("element", ERRORS)
def test_predicates(element):
    smallest = float(ml_dtypes.finfo(DTYPES[element]).tiny)
    x = np.tile([-1, 0, smallest, smallest / 2, np.inf, -np.inf, np.nan], 15)
    bodies = [f"%r = math.{name} %a : {element}" for name in PREDICATES]
    expected = [np.isnan(x), np.isinf(x), np.isfinite(x), np.isfinite(x) & (abs(x) >= smallest)]
    np.testing.assert_array_equal(elementwise(bodies, x.astype(DTYPES[element]), element, "i1"), expected)


def test_integer_operations():
    x = [-7, -1, 0, 2, 9, 96]
    bodies = [f"%three = arith.constant 3 : i32\n%r = {each} : i32" for each in ON_INTEGERS]
    expected = [list(map(function, x)) for function in ON_INTEGERS.values()]
    np.testing.assert_array_equal(elementwise(bodies, np.int32(x), "i32"), expected)


def test_no_op_of_the_dialect_is_left_out():
    tested = {f"math.{name}" for name in (*UNARY, *BINARY, *PREDICATES)}
    tested |= set(" ".join([*OTHERS, *ON_INTEGERS]).split())
    assert {
        each.OPERATION_NAME for each in vars(dialect).values() if hasattr(each, "OPERATION_NAME")
    } <= tested


def test_approximations_are_within_two_units_in_the_last_place():
    functions = {name: UNARY[name] for name in ("exp", "tanh", "erf")}
    anywhere = np.arange(0, 2**32, 2**15 + 1).astype(np.uint32).view(np.float32)
    x = np.concatenate([anywhere[np.isfinite(anywhere)], np.linspace(-110, 90, 2**17, dtype=np.float32)])
    results = elementwise([f"%r = math.{name} %a : f32" for name in functions], x, "f32")
    for (name, function), result in zip(functions.items(), results, strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.float64))
            rounded = exact.astype(np.float32)
            errors = np.abs(result - exact) / np.spacing(np.abs(rounded))
        assert errors[np.isfinite(rounded)].max() <= 2, name
        np.testing.assert_array_equal(np.isinf(result), np.isinf(rounded))
        np.testing.assert_array_equal(np.signbit(result), np.signbit(rounded))
