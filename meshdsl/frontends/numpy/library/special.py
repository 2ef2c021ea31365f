"""The common ufuncs of `scipy.special`, found by name since SciPy need not be installed."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.library.primitives import primitive
from meshdsl.tensor.dtypes import DType


def _logit(x: Any) -> Any:
    """Near 1/2 the odds are near 1, where their rounding would cost the logarithm its digits."""
    return np.where(x < 0.25, np.log(x / (1 - x)), np.log1p((2 * x - 1) / (1 - x)))


_SPECIAL: dict[str, Callable[..., Any]] = {
    "erf": lambda x: primitive("math.erf", x),
    "erfc": lambda x: primitive("math.erfc", x),
    "ndtr": lambda x: primitive("math.erfc", x.astype(float) * -math.sqrt(0.5)) / 2,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "logit": _logit,
    "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
}


def special_of(ufunc: np.ufunc, dtype: DType) -> Callable[..., Any] | None:
    is_scipys = ufunc is getattr(sys.modules.get("scipy.special"), ufunc.__name__, None)
    return _SPECIAL.get(ufunc.__name__) if is_scipys and dtype.kind == "f" else None
