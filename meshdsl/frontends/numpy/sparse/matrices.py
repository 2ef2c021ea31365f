"""Traced sparse matrices, with the operators and methods of SciPy's.

The class and the type of a result are SciPy's own, for the same call on a miniature of each operand.
"""

import operator
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy.arrays import PLAIN_ARRAY, Traced, cast, is_python_number, lift
from meshdsl.frontends.numpy.dispatch import Function, TracedBase, is_traced, origins_of, record
from meshdsl.frontends.numpy.frames import here, variable_where
from meshdsl.frontends.numpy.recording import Origins, current, refuse
from meshdsl.frontends.numpy.sparse.entries import Entries, constant_array, picked
from meshdsl.frontends.numpy.sparse.np_matrix import TracedNpMatrix, as_elements
from meshdsl.frontends.numpy.sparse.patterns import CompressedPattern, Order
from meshdsl.support.element_types import Array
from meshdsl.support.sparse import SparseParts, is_sparse, sparse_parts

_REFLECTED = {np.matmul: "__rmatmul__", np.multiply: "__rmul__", np.add: "__radd__", np.subtract: "__rsub__"}
_MOST_TERMS = 2**27
"""Of a product of two sparse matrices. The program has two indices for each."""


def _recorded(method: Function) -> Any:
    """Makes it one call of the user's."""
    name = method.__name__.strip("_")

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return record(f"sparse.{name}", method, *args, **kwargs)

    return call


class TracedSparse(TracedBase):
    def __init__(self, kind: type, entries: Entries, order: Order = None, is_verbatim: bool = False) -> None:
        self._kind, self.entries = kind, entries
        self._order = order
        """For each entry of a COO matrix, its position in `data`."""
        self._is_verbatim = is_verbatim
        """Whether it has just the entries that SciPy would store, and knows their order."""
        self._made_in = current().blocks[-1]
        self.is_argument = False

    @classmethod
    def of(cls, parts: SparseParts, name: str) -> "TracedSparse":
        values = parts.values
        values = lift(values) if is_traced(values) else constant_array(values, f"{name}.data")
        pattern, order = CompressedPattern.of(parts.pattern)
        entries = replace(Entries(name, pattern, values).reordered(pattern, order), name=name)
        return cls(parts.kind, entries, order, parts.kind.__name__.startswith(parts.pattern.format))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `issparse` and `isinstance` give the same answer as untraced."""
        return self._kind

    shape = property(lambda self: self.entries.shape)
    dtype = property(lambda self: self.entries.values.dtype)
    format = property(lambda self: self._miniature().format)
    storage = property(lambda self: self.entries.values.storage)
    ndim = 2

    def origins(self) -> Origins:
        return origins_of(self.entries.values)

    def set_name(self, name: str) -> None:
        self.entries.values.set_name(f"{name}.data")

    def as_array(self) -> NoReturn:
        self._refuse(
            "a sparse matrix can't be returned, carried through a loop or a branch, or used as an array. "
            "Use its .data or its .toarray()"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self.as_array()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """An array's operators arrive as ufuncs."""
        if method == "__call__" and not kwargs and inputs[-1] is self:
            if ufunc is np.absolute:
                return abs(self)
            if ufunc in _REFLECTED:
                return getattr(self, _REFLECTED[ufunc])(inputs[0])
        self._unsupported(f"np.{ufunc.__name__}")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and hasattr(self._miniature(), name):
            self._unsupported("this function of SciPy" if name.startswith("_") else f".{name}")
        raise AttributeError(f"a sparse matrix has no attribute {name!r}")

    def _unsupported(self, what: str) -> NoReturn:
        self._refuse(
            f"{what} can't be traced for a sparse matrix. Write it with what docs/sparse.md lists, "
            "or compute it outside and pass the result in"
        )

    def _refuse(self, message: str) -> NoReturn:
        refuse(f"{message}.", self.origins())

    def __repr__(self) -> str:
        return f"<traced {self._kind.__name__} of shape {self.shape}>"

    def _miniature(self) -> Any:
        return self._kind(np.ones((2, 2), self.dtype))

    def _like(self, function: Function, *others: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return function(self._miniature(), *map(_miniature, others))

    def _derived(self, like: Any, entries: Entries) -> "TracedSparse":
        entries = replace(entries, values=cast(entries.values, like.dtype))
        is_same = (
            entries.pattern is self.entries.pattern and entries.present is None and type(like) is self._kind
        )
        return TracedSparse(type(like), entries, self._order, self._is_verbatim and is_same)

    def _derived_from_sums(self, like: Any, entries: Entries) -> "TracedSparse":
        """Where SciPy sums duplicates first, which may sort coordinates by their rows."""
        derived = self._derived(like, entries)
        if self.format == "coo" and (self._order is not None or self.entries.pattern.major):
            derived._is_verbatim = False
        return derived

    # How it is stored.

    def _stored(self, name: str, *formats: str) -> CompressedPattern:
        if not self._is_verbatim or self.format not in formats:
            self._refuse(
                f".{name} of this {self._kind.__name__} can't be traced, as it is stored otherwise. Take it "
                "from a CSR, CSC or COO matrix that was passed in, or from a multiple of one"
            )
        return self.entries.pattern

    nnz = size = property(lambda self: self._stored("nnz", "csr", "csc", "coo").size)
    indptr = property(lambda self: _read_only(self._stored("indptr", "csr", "csc").indptr))
    indices = property(lambda self: _read_only(self._stored("indices", "csr", "csc").indices))
    row = property(lambda self: self.coords[0])
    col = property(lambda self: self.coords[1])

    @property
    def coords(self) -> tuple[Array, ...]:
        pattern = self._stored("coords", "coo")
        coords = (pattern.majors, pattern.indices)[:: -1 if pattern.major else 1]
        return tuple(_read_only(self._in_stored_order(each)) for each in coords)

    @property
    def data(self) -> Any:
        self._stored("data", "csr", "csc", "coo")
        data = self._in_stored_order(self.entries.values)
        if data is not self.entries.values:
            data.read_only = "the data of a COO matrix whose rows are out of order. Convert it to CSR first"
        return data

    @data.setter
    def data(self, new: Any) -> None:
        if new is (old := self.data):
            return
        if self.is_argument or self._order is not None or self._made_in is not current().blocks[-1]:
            self._refuse(
                "this rebinds the data of a sparse matrix. Update that in place, as in A.data[:] = x"
            )
        if np.shape(new) != old.shape:
            self._refuse(f"the data of this sparse matrix must have the shape {old.shape}. Give it that")
        self.entries = replace(self.entries, values=record("sparse.data", lift, new))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("indptr", "indices", "row", "col", "coords", "shape", "dtype"):
            self._unsupported(f"assigning to .{name}")
        super().__setattr__(name, value)

    def _in_stored_order(self, array: Any) -> Any:
        return array if self._order is None else array[np.argsort(self._order)]

    def sum_duplicates(self) -> None:
        """Code often calls it to be safe. A pattern can't change in place."""
        if self.format not in ("csr", "csc") or (np.diff(self.entries.pattern.keys) <= 0).any():
            self._refuse(
                "only a CSR or CSC matrix that is sorted and has no duplicates can be tidied in place. "
                "Call .sum_duplicates() before tracing, or write A = A.tocoo().tocsr()"
            )

    sort_indices = sum_duplicates

    # Conversions.

    @_recorded
    def transpose(self, axes: Any = None, copy: bool = False) -> "TracedSparse":
        kind = type(self._like(lambda a: a.transpose(axes)))
        transposed = TracedSparse(kind, self.entries.transposed(), self._order, self._is_verbatim)
        return transposed.copy() if copy else transposed

    T = property(lambda self: self.transpose())

    @_recorded
    def copy(self) -> "TracedSparse":
        return self._derived(self._miniature(), self.entries.mapped(np.copy))

    @_recorded
    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> "TracedSparse":
        like = self._like(lambda a: a.astype(dtype, casting))
        if like.dtype == self.dtype:
            return self.copy() if copy else self
        return self._derived_from_sums(like, self.entries.mapped(lambda x: cast(x, dtype)).canonical())

    @_recorded
    def asformat(self, format: str | None, copy: bool = False) -> "TracedSparse":
        if format in (None, self.format):
            return self.copy() if copy else self
        if format not in ("csr", "csc", "coo"):
            self._unsupported(f"the format {format!r}")
        entries = self._as_operand()
        if format != "coo":
            entries = entries.along(int(format == "csc"))
        is_verbatim = self._is_verbatim and entries.present is None
        kind = type(self._miniature().asformat(format))
        return TracedSparse(
            kind, entries.mapped(np.copy) if copy or format != "coo" else entries, None, is_verbatim
        )

    def as_class(self, kind: type) -> "TracedSparse":
        """As an array or a matrix of the same format."""
        return TracedSparse(kind, self.entries, self._order, self._is_verbatim)

    def tocsr(self, copy: bool = False) -> Any:
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> Any:
        return self.asformat("csc", copy)

    def tocoo(self, copy: bool = True) -> Any:
        return self.asformat("coo", copy)

    def _as_operand(self) -> Entries:
        """SciPy's conversions sum the duplicates among coordinates, and drop the zeros of diagonals."""
        if self.format == "coo":
            return self.entries.canonical()
        return self.entries.pruned() if self.format == "dia" else self.entries

    @_recorded
    def toarray(self, order: Any = None) -> Any:
        is_by_columns = self._miniature().toarray(order).flags.f_contiguous
        return self.entries.transposed().dense().T if is_by_columns else self.entries.dense()

    @_recorded
    def todense(self) -> Any:
        return _as_dense(self._miniature().todense(), self.toarray())

    @_recorded
    def __getitem__(self, key: Any) -> "TracedSparse":
        if self.format not in ("csr", "csc"):
            self._refuse(f"indexing a {self._kind.__name__} can't be traced. Call .tocsr() first")
        if is_traced(key):
            refuse(
                "the pattern of this part of a sparse matrix depends on data. Close over the indices.",
                origins_of(key),
            )
        return rearranged(lambda matrix: matrix[key], self)

    # Reductions.

    @_recorded
    def max(self, axis: None = None, out: None = None) -> Any:
        return self._extreme(np.maximum, axis, out)

    @_recorded
    def min(self, axis: None = None, out: None = None) -> Any:
        return self._extreme(np.minimum, axis, out)

    def _extreme(self, ufunc: np.ufunc, axis: None, out: None) -> Any:
        if axis is not None or out is not None:
            self._unsupported("max or min with axis= or out=")
        values = self.entries.canonical().values
        is_full = len(values) == self.shape[0] * self.shape[1]
        return ufunc.reduce(values) if is_full else ufunc.reduce(values, initial=self.dtype.type(0))

    @_recorded
    def diagonal(self, k: int = 0) -> Any:
        return self.entries.diagonal(operator.index(k))

    @_recorded
    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    @_recorded
    def sum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        if out is not None:
            self._unsupported("out=")
        like = self._like(lambda a: a.sum(axis, dtype))
        if not like.ndim:
            return self.entries.canonical().values.sum(dtype=dtype)
        is_of_rows = np.ravel(axis or 0)[0] % 2
        entries = self.entries if is_of_rows else self.entries.transposed()
        totals = cast(entries.row_sums(self._miniature().sum().dtype), like.dtype)
        return totals if like.ndim == 1 else _as_dense(like, totals[:, None] if is_of_rows else totals[None])

    @_recorded
    def mean(self, axis: int | None = None, dtype: None = None, out: None = None) -> Any:
        if dtype is not None:
            self._unsupported("mean with dtype=")
        count = self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
        return (self.astype(self._miniature().mean().dtype, copy=False) * (1.0 / count)).sum(axis, out=out)

    # Elementwise ops.

    def _of_sums(self, function: Function, on_values: Function) -> "TracedSparse":
        return self._derived_from_sums(self._like(function), self.entries.canonical().mapped(on_values))

    @_recorded
    def __abs__(self) -> "TracedSparse":
        return self._of_sums(abs, abs)

    @_recorded
    def power(self, n: Any) -> "TracedSparse":
        return self._of_sums(lambda a: a.power(_plain(n)), lambda values: values ** _plain(n))

    def __pow__(self, n: Any) -> Any:
        return self._unsupported("a matrix power") if self._is_matrix_class else self.power(n)

    @_recorded
    def __neg__(self) -> "TracedSparse":
        return self._derived(self._like(operator.neg), self.entries.mapped(operator.neg))

    @_recorded
    def conjugate(self, copy: bool = True) -> "TracedSparse":
        if self.dtype.kind != "c":
            return self.copy() if copy else self
        return self._derived(self._miniature(), self.entries.mapped(np.conjugate))

    conj = conjugate

    @_recorded
    def multiply(self, other: Any) -> "TracedSparse":
        other = _operand(as_elements(other))
        like = self._like(lambda a, b: a.multiply(b), other)
        if type(other) is TracedSparse:
            if like.format == "dia":
                self._unsupported("multiply of two matrices in the format dia")
            return self._combined(other, np.multiply, like)
        if not other.ndim:
            return self._derived(like, self.entries.mapped(lambda values: values * other))
        if np.broadcast_shapes(other.shape, self.shape) != self.shape:
            self._unsupported("broadcasting to a larger shape")
        entries = self.entries if like.format == "dia" else self._as_operand()
        return self._derived_from_sums(
            like, entries.mapped(lambda values: values * entries.picked_from(other))
        )

    @_recorded
    def __truediv__(self, other: Any) -> Any:
        if type(other := _operand(as_elements(other))) is TracedSparse:
            self._unsupported("dividing by another")
        if other.ndim:
            return self.multiply(np.divide(1, other))
        return self.astype(self._like(operator.truediv, other).dtype, copy=False).multiply(1 / other)

    @_recorded
    def __imul__(self, other: Any) -> Any:
        return self._scaled_in_place(other, lambda: other)

    @_recorded
    def __itruediv__(self, other: Any) -> Any:
        return self._scaled_in_place(other, lambda: 1.0 / other)

    def _scaled_in_place(self, other: Any, factor: Callable[[], Any]) -> Any:
        if np.ndim(other):
            return NotImplemented
        data = self.data
        data *= factor()
        return self

    def _combined(self, other: "TracedSparse", ufunc: np.ufunc, like: Any) -> "TracedSparse":
        if other.shape != self.shape:
            raise ValueError(f"the shapes {self.shape} and {other.shape} differ")
        ours, theirs = (
            each.entries.mapped(lambda values: cast(values, like.dtype)) for each in (self, other)
        )
        entries = ours.combined(theirs, ufunc)
        return TracedSparse(type(like), entries if like.format == "dia" else entries.pruned())

    def _added(self, other: Any, ufunc: np.ufunc, function: Function) -> Any:
        if type(other) in (int, float) and other == 0:
            return self.copy()
        if type(other := _operand(other)) is TracedSparse:
            return self._combined(other, ufunc, self._like(function, other))
        if not other.ndim:
            self._unsupported("adding a number")
        return _as_dense(
            self._like(function, other), ufunc(self.toarray(), np.broadcast_to(other, self.shape))
        )

    @_recorded
    def __add__(self, other: Any) -> Any:
        return self._added(other, np.add, operator.add)

    @_recorded
    def __sub__(self, other: Any) -> Any:
        return self._added(other, np.subtract, operator.sub)

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    # Products.

    @property
    def _is_matrix_class(self) -> bool:
        """Whether `*` is its matrix product."""
        return self._kind.__name__.endswith("matrix")

    def __mul__(self, other: Any) -> Any:
        return self.dot(other) if self._is_matrix_class else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        return self.__rmatmul__(other) if self._is_matrix_class and np.ndim(other) else self * other

    def dot(self, other: Any) -> Any:
        return self @ other if np.ndim(other) else self.multiply(other)

    @_recorded
    def __matmul__(self, other: Any) -> Any:
        other = _operand(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[1]:
            raise ValueError(f"a matrix of shape {self.shape} has no product with the shape {other.shape}")
        like = self._like(operator.matmul, other)
        if type(other) is not TracedSparse:
            return self.entries.product(other, like.dtype)
        left, right = (each.entries if like.format == "dia" else each._as_operand() for each in (self, other))
        if left.pattern.is_diagonal:
            entries = right.with_rows_scaled(left).canonical()
        elif right.pattern.is_diagonal:
            entries = left.transposed().with_rows_scaled(right).transposed().canonical()
        else:
            left, right = left.along(0), right.along(0)
            if (terms := left.pattern.terms_with(right.pattern).sum()) > _MOST_TERMS:
                self._refuse(
                    f"this product of two sparse matrices has {terms:,} terms, which are too many to trace. "
                    "Apply them in turn, as in A @ (B @ x), or multiply them outside"
                )
            entries = left.times(right)
        return self._derived(like, entries if like.format == "dia" else entries.pruned())

    @_recorded
    def __rmatmul__(self, other: Any) -> Any:
        other = _operand(other)
        return other @ self if type(other) is TracedSparse else (self.T @ other.T).T


for _name in ("setitem", "iter", "len", "bool", "eq", "ne", "lt", "le", "gt", "ge", "rtruediv"):
    setattr(TracedSparse, f"__{_name}__", lambda self, *_, name=_name: self._unsupported(f"__{name}__"))


def traced_sparse(matrix: Any) -> TracedSparse:
    """A matrix that is no argument. Its values are constants too, unless the user has put traced ones in."""
    name = variable_where(lambda held: held is matrix) or "matrix"
    parts = sparse_parts(matrix, name, here())
    if is_traced(parts.values):
        return TracedSparse.of(parts, name)
    current().lifted.append(parts.values)
    traced = TracedSparse.of(parts, name)
    traced.entries.values.read_only = PLAIN_ARRAY
    return traced


def rearranged(function: Function, *matrices: TracedSparse) -> TracedSparse:
    """For a function of SciPy that only moves entries. It gets their numbers, which show where each goes."""
    import scipy.sparse

    operands = [each if each.format in ("csr", "csc") else each.tocoo() for each in matrices]
    sizes = [each.entries.pattern.size for each in operands]
    # From `count` on, so that the sum of two numbers would be no entry's.
    count, numbered = sum(sizes), []
    for each, numbers in zip(operands, np.split(np.arange(count, 2 * count), np.cumsum(sizes)), strict=False):
        pattern = each.entries.pattern
        compressed = scipy.sparse.csc_array if pattern.major else scipy.sparse.csr_array
        arrays = numbers, pattern.indices, pattern.indptr
        numbered.append(each.__class__(compressed(arrays, shape=pattern.shape, copy=True)))
    if not is_sparse(result := function(*numbered)) or result.ndim != 2:
        refuse(
            "only a matrix can be taken from a traced sparse matrix. Keep both dimensions, as in "
            "A[[i]] or A[i : i + 1, j : j + 1].toarray()."
        )
    parts = sparse_parts(result, "", here())
    pattern, order = CompressedPattern.of(parts.pattern)
    places = (parts.values if order is None else parts.values[order]) - count
    return TracedSparse(parts.kind, picked([each.entries for each in operands], pattern, places))


def _operand(thing: Any) -> Any:
    if type(thing) is TracedSparse:
        return thing
    if type(thing) is TracedNpMatrix:
        thing.unsupported()
    return traced_sparse(thing) if is_sparse(thing) else lift(thing)


def _miniature(operand: Traced | TracedSparse) -> Any:
    if type(operand) is TracedSparse:
        return operand._miniature()
    ones = np.ones([2] * operand.ndim, operand.dtype)
    return ones.item() if is_python_number(operand) else ones[()]


def _plain(number: Any) -> Any:
    return np.asarray(number)[()] if is_traced(number) else number


def _as_dense(like: Any, array: Any) -> Any:
    return TracedNpMatrix(array) if isinstance(like, np.matrix) else array


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
