"""The functions of the `complex` dialect, part by part."""

import numpy as np
import pytest

from meshdsl.support.element_types import DTYPES
from tests.runtime.jobs import elementwise

FUNCTIONS = {
    **{
        f"%r = complex.{name} %a : T": getattr(np, name)
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh")
    },
    "%r = complex.expm1 %a : T": np.expm1,
    "%r = complex.log1p %a : T": lambda z: (
        np.log1p(z.real * (2 + z.real) + z.imag**2) / 2 + 1j * np.angle(1 + z)
    ),
    "%r = complex.rsqrt %a : T": lambda z: 1 / np.sqrt(z),
    "%k = complex.constant [1.0 : P, 0.0 : P] : T\n%r = complex.atan2 %a, %k : T": np.arctan,
    "%k = complex.constant [0.25 : P, 0.0 : P] : T\n%r = complex.pow %a, %k : T": lambda z: z**0.25,
    "%n = complex.abs %a : T\n%r = complex.create %n, %n : T": lambda z: abs(z) * (1 + 1j),
}


@pytest.mark.parametrize("part", ["f32", "f64"])
def test_each_part_is_accurate(part):
    sizes = np.array([1e-15, -1e-8, 1e-6, -0.3, 0.7, 3, -40])
    element = f"complex<{part}>"
    z = (sizes[:, None] + 1j * sizes).ravel().astype(DTYPES[element])
    results = elementwise([each.replace("T", element).replace("P", part) for each in FUNCTIONS], z, element)
    for (body, function), result in zip(FUNCTIONS.items(), results, strict=True):
        expected = function(z.astype(np.clongdouble)).astype(z.dtype)
        for take in (np.real, np.imag):
            np.testing.assert_allclose(take(result), take(expected), 16 * np.finfo(z.dtype).eps, err_msg=body)
