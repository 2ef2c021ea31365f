"""Normalise and check the parts of an index: slices, integers, integer arrays and masks."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import TracedBase, is_traced, origins_of
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.recording import DATA, Origins, current, retrace_with
from meshdsl.frontends.numpy.sites import SHORT, arguments_in, sites_in
from meshdsl.scalar.expressions import Scalar, Symbol, compare, constant, select
from meshdsl.scalar.linear import linear, simplified
from meshdsl.support import limits
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.elements import evaluated, reads_arrays, tensors_in, variables
from meshdsl.tensor.facts import at_least, at_most, known_range, proves
from meshdsl.tensor.ir import GenerateOp, Shape
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.progressions import as_progression, without_progressions
from meshdsl.tensor.ops.scalars import checked_index, from_index, to_index
from meshdsl.tensor.sizes import capacities, capacity_of, is_dynamic, length_of, placed, size_of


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
    if not is_dynamic(extent) and not any(isinstance(each, TracedBase) for each in (part.start, part.stop)):
        span = range(*part.indices(extent))
        return constant(span.start if span else 0), len(span), span.step
    if not (step := 1 if part.step is None else operator.index(part.step)):
        raise ValueError("slice step cannot be zero")
    origins, ends = (
        origins_of(part),
        [each if each is None else _index(lift(each)) for each in (part.start, part.stop)],
    )
    prefer_static(origins, reads_tensors=any(each and tensors_in([each]) for each in ends))
    first, end = _clipped(ends, length_of(extent), step)
    count = at_least(simplified(end - first if step > 0 else first - end), constant(0))
    count = count if abs(step) == 1 else (count + (abs(step) - 1)) // abs(step)
    width, place = _window_width(ends, extent, step), frozenset([("window", here())])

    def try_to_fix() -> None:
        retrace_with(place if DATA in origins and width is not None else origins)

    size = size_of(count, -(-capacity_of(extent) // abs(step)), try_to_fix)
    if is_dynamic(size):
        known = current().size_origins
        known[size] = origins | known.get(extent, frozenset())
    is_pythons = current().loop_origins or (sites_in(origins) and DATA not in origins)
    is_exact = width is None or (is_pythons and not place <= current().decisions)
    if is_exact or not is_dynamic(size):
        return first, placed(size, first, capacity_of(extent)) if step == 1 else size, step
    # A window keeps its width and must lie inside, unless it is in a Python loop whose ops take any length.
    assert ends[0] and width is not None
    start = checked_index(ends[0], extent - width, f"a slice of {width} leaves a dimension of {extent}")
    return start, len(range(0, width, step)), step


def prefer_static(origins: Origins, reads_tensors: bool = False) -> None:
    """A static subscript gives better kernels, unless it takes a long unrolled loop."""
    if DATA not in origins:
        retrace_with(arguments_in(origins))
        if (loops := sites_in(origins)) == sites_in(origins, SHORT) and (reads_tensors or not loops):
            retrace_with(origins)


def _clipped(ends: Sequence[Scalar | None], length: Scalar, step: int) -> tuple[Scalar, Scalar]:
    """As `slice.indices` gives them, except where the slice is empty."""
    low, high = (constant(0), length) if step > 0 else (constant(-1), simplified(length - 1))
    near, far = ends if step > 0 else reversed(ends)
    near = low if near is None else at_least(_wrapped(near, length), low)
    far = high if far is None else at_most(_wrapped(far, length), high)
    return (near, far) if step > 0 else (far, near)


def _wrapped(index: Scalar, length: Scalar) -> Scalar:
    """A negative index counts from the end."""
    if proves(compare("sge", index, 0)):
        return index
    is_negative = compare("slt", index, 0)
    return simplified(index + length) if proves(is_negative) else select(is_negative, index + length, index)


def _window_width(ends: Sequence[Scalar | None], extent: int, step: int) -> int | None:
    """The `n` of `a[k : k + n]`."""
    start, stop = ends
    if is_dynamic(extent) or start is None or stop is None or step < 1:
        return None
    terms, width = linear(stop - start)
    return width if not terms and 0 <= width <= extent else None


def _index(number: Traced) -> Scalar:
    if number.shape or number.dtype.kind not in "biu":
        raise TypeError("the bounds of a slice must be integers")
    return simplified(to_index(converted(number.element(()), number.dtype, INT, NUMPY)))


def as_size(number: Any, may_be_negative: bool = False) -> int:
    """The length of a new array. It is dynamic if a loop's index decides it, and is bounded."""
    if type(number) is Traced and sites_in(origins := number.origins()):
        prefer_static(origins)
        length = at_least(_index(number), constant(0)) if may_be_negative else _index(number)
        if (values := known_range(length)) and values.start >= 0 and values.stop <= limits.ELEMENTS:
            return size_of(length, values[-1], partial(retrace_with, origins))
    return max(operator.index(number), 0) if may_be_negative else operator.index(number)


def normalize_indices(index: Any, extent: int) -> Any:
    """Wraps negative indices, and checks the bounds while tracing or else when the program runs."""
    if not isinstance(index, Traced) and not is_dynamic(extent):
        if index.size and not -extent <= index.min() <= index.max() < extent:
            raise IndexError(f"an index is out of bounds for a dimension of {extent}")
        wrapped = np.where(index < 0, index.astype(INT) + extent, index.astype(INT))
        formula = as_progression(wrapped) if wrapped.size > 1 else None
        return wrap_value(GenerateOp(wrapped.shape, INT, formula, inline=True)) if formula else lift(wrapped)
    index, length = lift(index), length_of(extent)
    if index.size and not extent:
        raise IndexError("an index is out of bounds for a dimension of 0")
    if not index.shape and DATA not in index.origins():
        retrace_with(arguments_in(index.origins()))
    given = simplified(to_index(converted(index.element(variables(index.ndim)), index.dtype, INT, NUMPY)))
    given = without_progressions(given)
    is_data, places = (
        reads_arrays(given),
        [Symbol("index", "at", range(size)) for size in capacities(index.shape)],
    )
    facts = [compare("slt", at, length_of(size)) for at, size in zip(places, index.shape, strict=True)]

    def is_surely(predicate: str, number: Scalar, bound: Scalar | int) -> bool:
        return not is_data and proves(compare(predicate, evaluated(number, places), bound), *facts)

    is_inside = is_surely("sge", given + length, 0) and is_surely("slt", given, length)
    if not is_surely("sge", given, 0):
        moved = simplified(given + length)
        given = moved if is_surely("slt", given, 0) else select(compare("slt", given, 0), moved, given)
    if not is_inside:
        of = "a slice" if is_dynamic(extent) else f"a dimension of {extent}"
        given = checked_index(given, simplified(length - 1), f"an index is out of bounds for {of}")
    is_stored = is_data or (not is_inside and bool(index.shape))
    return wrap_value(GenerateOp(index.shape, INT, from_index(given), inline=not is_stored, fusible=False))
