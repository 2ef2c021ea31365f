"""Sparse matrices made of traced values: from diagonals, or by a class and a constant pattern."""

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
from meshdsl.support.element_types import Array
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
    if format not in ("csr", "csc", "coo", "dia"):
        refuse(f"a {kind.__name__} can't be made of traced values. Use CSR, CSC, COO or diags.")
    values = lift(given[0]) if dtype is None else cast(given[0], dtype)
    if format == "dia":
        if not copy:
            _expect_no_update(values, "a matrix in the format dia")
        return _laid_out(kind((_numbers(values), *given[1:]), shape=shape), values.flatten())
    # From coordinates, every class begins as COO.
    first = type(kind((1, 1)).tocoo()) if len(given) == 2 else kind
    plain = first((np.zeros(values.shape, values.dtype), *given[1:]), shape=shape)
    values = values if len(plain.data) == len(values) else values[: len(plain.data)]
    plain.data, name = values.copy() if copy else values, assigned_variable() or "matrix"
    made = TracedSparse.of(sparse_parts(plain, name, here()), name)
    if format == "coo" and made.entries.values is not plain.data:
        _expect_no_update(plain.data, "a COO matrix whose rows are out of order")
    return made.asformat(format)


def _expect_no_update(values: Traced, matrix: str) -> None:
    """SciPy's matrix would see one, and the traced one has sorted its values into a copy."""
    writes = values.storage.writes

    def check() -> None:
        if values.storage.writes != writes:
            refuse(f"this updates the values of {matrix}. Build it from a copy of them.")

    current().final_checks.append(check)


def _diagonals(
    function: str, diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    import scipy.sparse

    retrace_with(origins_of((diagonals, offsets, shape)))
    is_one = np.ndim(offsets) == 0 and (type(diagonals) not in (list, tuple) or np.ndim(diagonals[0]) == 0)
    rows = [np.atleast_1d(lift(each)) for each in ([diagonals] if is_one else diagonals)]
    values = rows[0].copy() if len(rows) == 1 else np.concatenate(rows)
    numbers = np.split(_numbers(values), np.cumsum([len(each) for each in rows[:-1]], dtype=int))
    build = getattr(scipy.sparse, function)
    if dtype is None and values.dtype.kind in "biu":
        refuse(f"the type that {function} gives for integers depends on SciPy's version. State its dtype=.")
    plain = build(numbers, offsets=[operator.index(each) for each in np.ravel(offsets)], shape=shape)
    return _laid_out(plain, cast(values, dtype or values.dtype)).asformat(format)


for _name in ("diags", "diags_array"):
    implements_scipy(f"sparse.{_name}")(partial(_diagonals, _name))


@implements_scipy("sparse.spdiags")
def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    import scipy.sparse

    retrace_with(origins_of((data, diags, m, n)))
    values = lift(data)
    if format in (None, "dia"):
        _expect_no_update(values, "a matrix in the format dia")
    return _laid_out(scipy.sparse.spdiags(_numbers(values), diags, m, n), values.flatten()).asformat(format)


def _numbers(values: Traced | Array) -> Array:
    return np.arange(1.0, values.size + 1).reshape(values.shape)


def _laid_out(numbered: Any, values: Traced) -> TracedSparse:
    """SciPy has made a matrix of the numbers of the values, which says where each of them goes."""
    name = assigned_variable() or "diagonals"
    parts = sparse_parts(numbered, name, here())
    order = parts.values.astype(np.int64) - 1
    picked = values if np.array_equal(order, np.arange(len(values))) else values[order]
    return TracedSparse.of(replace(parts, values=picked), name)
