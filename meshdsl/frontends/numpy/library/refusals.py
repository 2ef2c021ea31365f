"""Functions that can't be traced, with what to write instead."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy.dispatch import Function, implements, origins_of
from meshdsl.frontends.numpy.recording import refuse

_REASONS: dict[tuple[Function, ...], str] = {
    (np.unique, np.unique_values, np.unique_counts, np.unique_inverse, np.unique_all): (
        "its size depends on data. Count small integers with np.bincount(x, minlength=n), or sort, and mask "
        "the first of each run with s[1:] != s[:-1]"
    ),
    (np.intersect1d, np.setdiff1d): "its size depends on data. Use np.isin, which gives a mask",
    (np.argwhere,): "its size depends on data. Index with the mask itself, or return the mask",
}


def _refuse_calls(function: Function, reason: str) -> None:
    def refused(*args: Any, **kwargs: Any) -> None:
        name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
        refuse(f"{name} can't be traced, as {reason}.", origins_of((args, kwargs)))

    implements(function)(refused)


for _functions, _reason in _REASONS.items():
    for _function in _functions:
        _refuse_calls(_function, _reason)
