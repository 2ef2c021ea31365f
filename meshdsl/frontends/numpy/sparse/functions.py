"""The functions of `scipy.sparse` and `scipy.sparse.linalg` that take traced matrices."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy.dispatch import Function, implements_scipy, is_traced, origins_of, unsupported
from meshdsl.frontends.numpy.recording import refuse
from meshdsl.frontends.numpy.sparse.matrices import TracedSparse, rearranged, traced_sparse
from meshdsl.support.sparse import is_sparse

_SOLVERS = ("bicg", "bicgstab", "cg", "cgs", "eigs", "eigsh", "expm_multiply", "gmres", "lobpcg", "lsmr",
            "lsqr", "minres", "splu", "spsolve", "spsolve_triangular", "svds")  # fmt: skip


def _matrix(thing: Any) -> TracedSparse:
    if type(thing) is TracedSparse:
        return thing
    if not is_sparse(thing):
        refuse(
            "this takes a dense array for a sparse matrix. Make it sparse outside, and pass that in.",
            origins_of(thing),
        )
    return traced_sparse(thing)


def _triangle(name: str, A: Any, k: Any = 0, format: Any = None) -> Any:
    import scipy.sparse

    if is_traced(k):
        unsupported(f"{name} with a k that is data", k)
    return rearranged(partial(getattr(scipy.sparse, name), k=k), _matrix(A)).asformat(format)


def _stacked(name: str, blocks: Any, format: Any = None) -> Any:
    """`blocks` is a list of matrices, or a list of such lists, in which None stands for zeros."""
    import scipy.sparse

    is_grid = name in ("bmat", "block_array")
    rows = blocks if is_grid else [blocks]

    def stack(*numbered: Any) -> Any:
        remaining = iter(numbered)
        grid = [[None if each is None else next(remaining) for each in row] for row in rows]
        return getattr(scipy.sparse, name)(grid if is_grid else grid[0])

    matrices = [_matrix(each) for row in rows for each in row if each is not None]
    stacked = rearranged(stack, *matrices)
    return stacked if format in (None, stacked.format) else stacked.tocoo(copy=False).asformat(format)


@implements_scipy("sparse.linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    matrix = _matrix(x)
    if axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(matrix.entries.canonical().values)
    if axis is None and ord in (1, -1, np.inf, -np.inf):
        sums = _norm(matrix, 1, 0 if abs(ord) == 1 else 1)
        return sums.max() if ord > 0 else sums.min()
    if type(axis) is not int or ord not in (None, 1, 2):
        unsupported("this norm of a sparse matrix", x)
    magnitudes = abs(matrix.tocsr())
    return np.ravel(magnitudes.sum(axis)) if ord == 1 else np.sqrt(np.ravel(magnitudes.power(2).sum(axis)))


def _solver(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    refuse(
        f"scipy.sparse.linalg.{name} can't be traced. Write an iteration with A @ x, as in docs/sparse.md, "
        "or for a small matrix call np.linalg on A.toarray().",
        origins_of((args, kwargs)),
    )


def solving(method: Function) -> Function:
    """For the `solve` of what `splu` gives, which is written in C and takes only plain arrays."""
    return lambda *args, **kwargs: (
        _solver("SuperLU.solve", *args, **kwargs) if is_traced((args, kwargs)) else method(*args, **kwargs)
    )


for _name in ("tril", "triu"):
    implements_scipy(f"sparse.{_name}")(partial(_triangle, _name))
for _name in ("hstack", "vstack", "bmat", "block_array"):
    implements_scipy(f"sparse.{_name}")(partial(_stacked, _name))
for _name in _SOLVERS:
    implements_scipy(f"sparse.linalg.{_name}")(partial(_solver, _name))
