"""Normalise and check the parts of an index: slices, integers, integer arrays and masks."""

import operator
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import TracedBase, is_traced, origins_of
from meshdsl.frontends.numpy.recording import refuse
from meshdsl.scalar.expressions import Scalar, Symbol, compare, constant, select
from meshdsl.scalar.linear import linear
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.elements import evaluated, reads_arrays, variables
from meshdsl.tensor.ir import GenerateOp, Shape
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.scalars import checked_index, from_index, is_surely_in, to_index


def expand_index(key: Any, shape: Shape) -> list[Any]:
    """Adds a full slice for each omitted dimension, after any ellipsis. Integers become 0-d arrays."""
    parts = [_part(each) for each in (key if isinstance(key, tuple) else (key,))]
    gaps = [at for at, each in enumerate(parts) if each is Ellipsis]
    missing = len(shape) - sum(map(dimensions_of, parts))
    if len(gaps) > 1 or missing < 0:
        raise IndexError(f"this is no index for an array of {len(shape)} dimensions")
    at = gaps[0] + 1 if gaps else len(parts)
    return parts[:at] + [slice(None)] * missing + parts[at:]


def _part(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    array = lift(part) if is_traced(part) else np.asarray(part)
    if isinstance(part, list | tuple | range) and not array.size:
        array = array.astype(INT)
    if array.dtype.kind not in "biu":
        raise IndexError(f"an index must be made of integers or booleans, not {array.dtype}")
    return array


def is_array(part: Any) -> bool:
    return isinstance(part, Traced | np.ndarray)


def is_mask(part: Any) -> bool:
    return is_array(part) and part.dtype.kind == "b"


def dimensions_of(part: Any) -> int:
    return int(part.ndim) if is_mask(part) else int(part is not None and part is not Ellipsis)


def slice_bounds(part: slice, extent: int) -> tuple[Scalar, int, int]:
    """The start, the length and the step."""
    if not any(isinstance(each, TracedBase) for each in (part.start, part.stop)):
        span = range(*part.indices(extent))
        return constant(span.start if span else 0), len(span), span.step
    step = 1 if part.step is None else operator.index(part.step)
    start, stop = (
        constant(default) if bound is None else _index(lift(bound))
        for bound, default in ((part.start, 0), (part.stop, extent))
    )
    length = linear(stop - start)
    if length.terms or step < 1 or not 0 <= length.offset <= extent:
        refuse(
            "the length of this slice is not known while tracing. Write it as a[start : start + length], "
            "or select with np.where.",
            origins_of(part),
        )
    size, last = len(range(0, length.offset, step)), extent - length.offset
    if not is_surely_in(start, range(last + 1)):
        start = checked_index(start, last, f"a slice of {length.offset} leaves a dimension of {extent}")
    return start, size, step


def _index(number: Traced) -> Scalar:
    if number.shape or number.dtype.kind not in "iu":
        raise TypeError("the bounds of a slice must be integers")
    return to_index(converted(number.element(()), number.dtype, INT, NUMPY))


def normalize_indices(index: Any, extent: int) -> Any:
    """Wraps negative indices, and checks the bounds while tracing or else when the program runs."""
    if not isinstance(index, Traced):
        if index.size and not -extent <= index.min() <= index.max() < extent:
            raise IndexError(f"an index is out of bounds for a dimension of {extent}")
        return lift(np.where(index < 0, index.astype(INT) + extent, index.astype(INT)))
    if index.size and not extent:
        raise IndexError("an index is out of bounds for a dimension of 0")
    given = to_index(converted(index.element(variables(index.ndim)), index.dtype, INT, NUMPY))
    is_data = reads_arrays(given)
    bounded = evaluated(given, [Symbol("index", "at", range(size)) for size in index.shape])
    if is_data or not is_surely_in(bounded, range(extent)):
        given = select(compare("slt", given, 0), given + extent, given)
        if is_data or not is_surely_in(bounded, range(-extent, extent)):
            given, is_data = (
                checked_index(given, extent - 1, f"an index is out of bounds for a dimension of {extent}"),
                is_data or bool(index.shape),
            )
    return wrap_value(GenerateOp(index.shape, INT, from_index(given), inline=not is_data, fusible=False))
