"""The rows of a routine's windows, which lie along their last dimension."""

from collections.abc import Sequence

from mlir import ir

from meshdsl.emit.sorting.entries import Row
from meshdsl.mlir.indices import Index, index, plus, times
from meshdsl.mlir.memrefs import allocate, metadata, reinterpret, volume


def row_at(windows: Sequence[ir.Value], indices: Sequence[Index]) -> Row:
    """All have the one type that the shared functions take."""
    row = []
    for base, offset, sizes, strides in map(metadata, windows):
        start = plus(offset, *map(times, indices, strides))
        row.append(reinterpret(base, index(start), [index(sizes[-1])], [1]))
    return row


def as_one_row(windows: Sequence[ir.Value]) -> Row:
    """For windows without gaps."""
    return [reinterpret(metadata(x).base, index(metadata(x).offset), [volume(x)], [1]) for x in windows]


def new_row(like: Sequence[ir.Value], length: Index) -> Row:
    return row_at([allocate([length], each.type.element_type) for each in like], [])
