"""Check SciPy's sparse matrices, and take them apart into a pattern and values.

SciPy need not be installed.
"""

import hashlib
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.support.element_types import Array


@dataclass(frozen=True, eq=False)
class SparsePattern:
    """Where a matrix has entries, in the order of its values."""

    format: str
    """Of the arrays: `csr`, `csc` or `coo`."""
    shape: tuple[int, int]
    arrays: tuple[Array, Array]
    """`indptr` and `indices`, or the rows and the columns."""

    @cached_property
    def signature(self) -> str:
        """A description, and a digest of the arrays."""
        digest = hashlib.sha256()
        for each in self.arrays:
            digest.update(each.data)
        rows, columns = self.shape
        return f"{rows}x{columns} {self.format} with {len(self.arrays[1])} entries #{digest.hexdigest()}"


@dataclass(frozen=True, eq=False)
class SparseParts:
    """A sparse matrix whose values may be any kind of array, such as a distributed one."""

    kind: type
    """Its class in SciPy."""
    pattern: SparsePattern
    values: Any

    def with_values(self, values: Any) -> "SparseParts":
        """A matrix that no change to this one reaches."""
        first, second = self.pattern.arrays
        return SparseParts(self.kind, replace(self.pattern, arrays=(first.copy(), second.copy())), values)


def is_sparse(thing: object) -> bool:
    if type(thing) is SparseParts:
        return True
    sparse = sys.modules.get("scipy.sparse")
    return issubclass(type(thing), (getattr(sparse, "sparray", ()), getattr(sparse, "spmatrix", ())))


def sparse_parts(matrix: Any, name: str, where: Location | None) -> SparseParts:
    """The values of a CSR, CSC or COO matrix share its memory."""
    if isinstance(matrix, SparseParts):
        return matrix
    subject = f'"{name}"' if name else "an argument"
    if matrix.ndim != 2:
        raise Error(f"{subject} is a sparse array of shape {matrix.shape}. Reshape it to a matrix.", where)
    try:
        stored = matrix if matrix.format in ("csr", "csc", "coo") else _as_csr(matrix)
        arrays = stored.coords if stored.format == "coo" else (stored.indptr, stored.indices)
        pattern = checked_pattern(stored.format, stored.shape, arrays, stored.data.shape)
    except (ValueError, TypeError, IndexError) as error:
        raise Error(
            f"{subject} is a malformed {type(matrix).__name__}: {str(error).rstrip('.')}. "
            "Build it again from arrays that fit.",
            where,
        ) from None
    count = len(pattern.arrays[1])
    return SparseParts(
        type(matrix), pattern, stored.data if count == len(stored.data) else stored.data[:count]
    )


def checked_pattern(format: str, shape: Any, arrays: Any, data_shape: tuple[int, ...]) -> SparsePattern:
    """Raises a `ValueError` unless native code can trust the arrays. SciPy itself checks far less."""
    (rows, columns), (first, second) = map(int, shape), map(np.asarray, arrays)
    if any(each.ndim != 1 or each.dtype.kind not in "iu" for each in (first, second)):
        raise ValueError("its index arrays must be vectors of integers")
    if data_shape != second.shape or (format == "coo" and first.shape != second.shape):
        raise ValueError("its indices and its data differ in length")
    major, minor = (columns, rows) if format == "csc" else (rows, columns)
    if format == "coo":
        _check_range(first, rows)
    elif len(first) != major + 1 or first[0] != 0 or first[-1] > len(second):
        raise ValueError(f"its indptr must have {major + 1} items, from 0 to at most {len(second)}")
    elif (first[1:] < first[:-1]).any():
        raise ValueError("its indptr decreases")
    else:
        second = second[: first[-1]]
    _check_range(second, minor)
    largest = max(rows, columns, len(second))
    return SparsePattern(format, (rows, columns), (narrowed(first, largest), narrowed(second, largest)))


def narrowed(indices: Array, largest: int) -> Array:
    """Indices are much of what a product reads, so they take 32 bits if they can."""
    return np.ascontiguousarray(indices, np.int32 if largest < 2**31 else np.int64)


def _check_range(indices: Array, extent: int) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < extent:
        raise ValueError(f"it has an index that is not from 0 to {extent - 1}")


def _as_csr(matrix: Any) -> Any:
    if matrix.format == "bsr":
        matrix.check_format(full_check=True)
    if matrix.format != "dia":
        return matrix.tocsr()
    # `tocsr` drops the zeros on a diagonal, which would make the pattern depend on the values.
    numbers = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
    converted = type(matrix)((numbers, matrix.offsets), shape=matrix.shape).tocsr()
    converted.data = matrix.data.ravel()[converted.data - 1]
    return converted
