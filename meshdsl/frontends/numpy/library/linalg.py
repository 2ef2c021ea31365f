"""Factorisations of `np.linalg`."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, cast, wrap_value
from meshdsl.frontends.numpy.dispatch import implements
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.dtypes import FLOAT
from meshdsl.tensor.ops import linalg


@implements(np.linalg.cholesky)
def cholesky(a: Traced, /, *, upper: bool = False) -> Any:
    """As in NumPy, it is computed in double precision."""
    retrace_with(a.origins())
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise ValueError(f"it takes square matrices, not the shape {a.shape}")
    dtype = np.linalg.cholesky(np.ones((1, 1), a.dtype)).dtype
    factor = linalg.cholesky(cast(a, np.promote_types(dtype, FLOAT)).value(), bool(upper), "stop")
    return cast(wrap_value(factor), dtype)
