"""Sparse matrices made of traced values: by `diags`, or by a class and a constant pattern."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, cast, lift
from meshdsl.frontends.numpy.dispatch import Function, implements_scipy, is_traced, origins_of, record
from meshdsl.frontends.numpy.frames import assigned_variable, here
from meshdsl.frontends.numpy.recording import current, refuse, retrace_with
from meshdsl.frontends.numpy.sparse.matrices import TracedSparse
from meshdsl.support.sparse import sparse_parts


def constructing(kind: type) -> Function:
    """What stands for one of SciPy's classes where it is called."""

    def construct(*args: Any, **kwargs: Any) -> Any:
        if not is_traced((args, kwargs)):
            return kind(*args, **kwargs)
        return record(f"sparse.{kind.__name__}", _constructed, kind, *args, **kwargs)

    return construct


def _constructed(kind: Any, given: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
    format = kind.__name__[:3]
    if type(given) is TracedSparse and shape in (None, given.shape):
        converted = given.asformat(format, copy).as_class(kind)
        return converted if dtype is None else converted.astype(dtype, copy=False)
    retrace_with(origins_of((given, shape)))  # SciPy itself builds all that depends on no data.
    if type(given) is not tuple or is_traced((given[1:], shape)):
        retrace_with(origins_of((given[1:] if type(given) is tuple else (), shape)))
        refuse(
            "the pattern of this sparse matrix depends on data. Close over its index arrays, "
            "or build it outside and pass it in."
        )
    if format not in ("csr", "csc", "coo"):
        refuse(f"a {kind.__name__} can't be made of traced values. Use CSR, CSC, COO or diags.")
    values = lift(given[0]) if dtype is None else cast(given[0], dtype)
    # From coordinates, every class begins as COO.
    first = type(kind((1, 1)).tocoo()) if len(given) == 2 else kind
    plain = first((np.zeros(values.shape, values.dtype), *given[1:]), shape=shape)
    values = values if len(plain.data) == len(values) else values[: len(plain.data)]
    plain.data, name = values.copy() if copy else values, assigned_variable() or "matrix"
    made = TracedSparse.of(sparse_parts(plain, name, here()), name)
    if format == "coo" and made.entries.values is not plain.data:
        current().final_checks.append(partial(_check_unchanged, plain.data, plain.data.storage.writes))
    return made.asformat(format)


def _check_unchanged(values: Traced, writes: int) -> None:
    """SciPy's matrix would see an update, and the traced one has sorted its values into a copy."""
    if values.storage.writes != writes:
        refuse(
            "this updates the values of a COO matrix whose rows are out of order. Build it with copy=True."
        )


def _diagonals(
    function: str, diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    """SciPy lays out the numbers of the values, which says where each of them goes."""
    import scipy.sparse

    retrace_with(origins_of((diagonals, offsets, shape)))
    is_one = np.ndim(offsets) == 0 and (type(diagonals) not in (list, tuple) or np.ndim(diagonals[0]) == 0)
    rows = [np.atleast_1d(lift(each)) for each in ([diagonals] if is_one else diagonals)]
    values = rows[0].copy() if len(rows) == 1 else np.concatenate(rows)
    numbers = np.split(
        np.arange(1.0, len(values) + 1), np.cumsum([len(each) for each in rows[:-1]], dtype=int)
    )
    build = getattr(scipy.sparse, function)
    if dtype is None and values.dtype.kind in "biu":
        refuse(f"the type that {function} gives for integers depends on SciPy's version. State its dtype=.")
    plain = build(numbers, offsets=[operator.index(each) for each in np.ravel(offsets)], shape=shape)
    name = assigned_variable() or function
    parts = sparse_parts(plain, name, here())
    order = parts.values.astype(np.int64) - 1
    picked = values if np.array_equal(order, np.arange(len(values))) else values[order]
    traced = TracedSparse.of(replace(parts, values=cast(picked, dtype or values.dtype)), name)
    return traced.asformat(format)


for _name in ("diags", "diags_array"):
    implements_scipy(f"sparse.{_name}")(partial(_diagonals, _name))
