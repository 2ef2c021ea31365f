"""Calls on segments of an array whose bounds are constants. They become ragged loops."""

from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, cast, lift, wrap_value
from meshdsl.scalar.expressions import binary
from meshdsl.support.element_types import Array
from meshdsl.support.sparse import narrowed
from meshdsl.tensor.dtypes import widened
from meshdsl.tensor.elements import read
from meshdsl.tensor.ops import ragged

_LONG = 1024
_LARGEST_SHARE = 1 / 64


def are_short(offsets: Array) -> bool:
    """A segment is never split, so one with much of an array is better served by a loop over elements."""
    lengths = np.diff(offsets)
    return bool(
        len(lengths) and 0 <= lengths.min() <= lengths.max() <= max(_LONG, offsets[-1] * _LARGEST_SHARE)
    )


def reduced_segments(rows: Traced, offsets: Array, op: str) -> Any:
    """As in `reduceat`, an empty segment gives the row at its start."""
    source = cast(rows, widened(rows.dtype)).value()
    table = lift(narrowed(offsets, len(rows))).value()
    totals = cast(wrap_value(ragged.segment_reduce(table, source, partial(binary, op))), rows.dtype)
    if len(empty := np.flatnonzero(np.diff(offsets) == 0)):
        totals[empty] = rows[offsets[empty]]
    return totals


def repeated_rows(rows: Traced, offsets: Array) -> Any:
    """Each row fills one segment."""
    source, shape = rows.value(), (int(offsets[-1]), *rows.shape[1:])
    table = lift(narrowed(offsets, shape[0])).value()
    return wrap_value(
        ragged.by_segments(table, shape, rows.dtype, lambda row, _, further: read(source, [row, *further]))
    )
