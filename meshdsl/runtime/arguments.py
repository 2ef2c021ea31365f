"""Check the caller's arguments against a job's buffers, before any rank is involved."""

import math
from collections.abc import Collection, Sequence
from itertools import product

import numpy as np

from meshdsl.errors import Error
from meshdsl.frontends.pytrees import as_leaves
from meshdsl.graph.signature import retracing_advice
from meshdsl.runtime.array_base import ArrayOnRanks
from meshdsl.runtime.job import Job, JobBuffer
from meshdsl.runtime.stores.base import StoredArray
from meshdsl.runtime.stores.formats import format_of_array, reading
from meshdsl.support.element_types import Array, as_numpy, custom_semantics
from meshdsl.support.sparse import is_sparse, sparse_parts

Argument = Array | ArrayOnRanks


def argument_buffers(job: Job, given: int) -> list[JobBuffer]:
    """The buffers that the caller supplies, provided that there are `given` of them."""
    buffers = job.with_role("input", "mutable")
    if len(buffers) != given:
        wanted = f"{len(buffers)} argument{'' if len(buffers) == 1 else 's'}"
        names = ", ".join(f"{buffer.name}: {type_name(buffer)}" for buffer in buffers)
        remedy = f"Pass {names}." if buffers else "Pass none."
        location = job.buffers[0].location if job.buffers else None
        raise Error(f"The program takes {wanted}, but was given {given}. {remedy}", location)
    return buffers


def flat_arguments(job: Job, args: Sequence[object]) -> Sequence[object]:
    """One for each buffer: the leaves of pytrees, and the values of sparse matrices."""
    buffers = job.with_role("input", "mutable")
    args = as_leaves(args, [buffer.shape for buffer in buffers])
    if len(args) != len(buffers):
        return args
    return [_values_of(buffer, x) if is_sparse(x) else x for buffer, x in zip(buffers, args, strict=True)]


def _values_of(buffer: JobBuffer, matrix: object) -> object:
    name, wanted = buffer.name.removesuffix(".data"), buffer.preconditions.pattern
    if wanted is None:
        raise Error(
            f'"{buffer.name}" is {type_name(buffer)}, but was given a sparse matrix. Pass its .toarray(), '
            "or trace the function with a sparse matrix.",
            buffer.location,
        )
    parts = sparse_parts(matrix, name, buffer.location)
    if parts.pattern.signature != wanted:
        traced, given = (each.partition(" #")[0] for each in (wanted, parts.pattern.signature))
        other = "one with other indices, or with them in another order" if given == traced else f"a {given}"
        raise Error(
            f'"{name}" was traced as a {traced}, but was given {other}. Only the values may differ from run '
            "to run. Trace the function with this matrix, or use md.jit, which does that for each pattern.",
            buffer.location,
        )
    return parts.values


def check_arguments(job: Job, args: Sequence[object]) -> list[Argument]:
    """The arguments as arrays of their buffers' types. A mutable one shares the caller's memory."""
    args = flat_arguments(job, args)
    buffers = argument_buffers(job, len(args))
    arrays = list(map(_checked, buffers, args))
    check_disjoint(buffers, arrays)
    return arrays


def _checked(buffer: JobBuffer, value: object) -> Argument:
    if isinstance(value, ArrayOnRanks):
        _check_distributed(buffer, value)
        return value
    if buffer.role == "mutable":
        _check_writable(buffer, _convert(buffer, value) if hasattr(value, "numpy") else value)
    return as_whole(buffer, value)


def as_whole(buffer: JobBuffer, value: object) -> Array:
    """All of an argument, which must also be laid out as the program assumes."""
    array = as_array(buffer, value, buffer.shape)
    _check_strides(buffer, array.strides)
    return array


def as_array(buffer: JobBuffer, value: object, shape: tuple[int, ...]) -> Array:
    """`value` as an array of the buffer's type in either byte order, which must have the given shape."""
    dtype = buffer.dtype
    array = (
        _from_scalar(buffer, value) if type(value) in (bool, int, float, complex) else _convert(buffer, value)
    )
    if array.shape != shape:
        raise Error(
            f'"{buffer.name}" is {type_name(buffer)}, but was given an array of shape {array.shape}. '
            f"Pass one of shape {shape}.",
            buffer.location,
        )
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if native != dtype and not (_is_signless(buffer) and native == f"u{dtype.itemsize}"):
        raise Error(
            f'"{buffer.name}" is {type_name(buffer)}, but was given an array of {native}. '
            f'Convert it with .astype("{dtype}"), or make the program for {native}.',
            buffer.location,
        )
    array = array.view(dtype if array.dtype.isnative else dtype.newbyteorder())
    if buffer.role == "input" and buffer.data is not None and array.size:
        _check_specialised(buffer, array, buffer.data)
    return array


def check_stored(buffer: JobBuffer, stored: StoredArray) -> None:
    """Without reading it, unless the program is specialised for its value."""
    if buffer.data is not None and stored.shape == buffer.shape:
        as_whole(buffer, stored.whole())
    elif stored.dtype.kind not in "biufc":
        raise Error(f"this holds {stored.dtype}, which is no type of number. Give another array.")
    else:
        shape, itemsize = stored.shape, stored.dtype.itemsize
        as_array(buffer, np.broadcast_to(np.zeros((), stored.dtype), shape), buffer.shape)
        _check_strides(buffer, tuple(math.prod(shape[dim + 1 :]) * itemsize for dim in range(len(shape))))


def parameter_array(buffer: JobBuffer) -> Array:
    return as_array(buffer, np.asarray(buffer.data).reshape(buffer.shape), buffer.shape)


def check_disjoint(
    buffers: Sequence[JobBuffer], arrays: Sequence[Argument], donated: Collection[int] = ()
) -> None:
    pairs = list(zip(buffers, arrays, strict=True))
    mutable = [pair for at, pair in enumerate(pairs) if pair[0].role == "mutable" or at in donated]
    for (second, other), (first, one) in product(mutable, pairs):
        # One array given twice is refused on a rank with an empty shard too, as it is on the others.
        if first is not second and (_share_memory(one, other) or (one is other and all(first.shape))):
            raise Error(
                f'"{first.name}" and "{second.name}" overlap in memory, and one is updated in place. '
                "Pass a copy for one of them.",
                second.location,
            )


def type_name(buffer: JobBuffer) -> str:
    element = buffer.preconditions.dtype or buffer.element
    return f"{element}[{', '.join(map(str, buffer.shape))}]" if buffer.shape else element


def _share_memory(one: Argument, other: Argument) -> bool:
    return isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and np.shares_memory(one, other)


def _check_distributed(buffer: JobBuffer, array: ArrayOnRanks) -> None:
    if (array.shape, array.dtype) != (buffer.shape, buffer.dtype):
        problem = (
            f"is {type_name(buffer)}, but was given {type_name(array.buffer)}. Check the arguments' order"
        )
    elif (ranks := len(array.buffer.owned)) != len(buffer.owned):
        problem = f"is for {len(buffer.owned)} ranks, but was given an array on {ranks}. Pass its gather()"
    else:
        return
    raise Error(f'"{buffer.name}" {problem}.', buffer.location)


def _is_signless(buffer: JobBuffer) -> bool:
    return buffer.element.startswith("i") and buffer.element != "i1" and not buffer.preconditions.dtype


def _convert(buffer: JobBuffer, value: object) -> Array:
    if not isinstance(value, np.ndarray) and format_of_array(value):  # NumPy would drop netCDF's mask.
        with reading(value) as stored:
            return stored.whole()
    if problem := custom_semantics(value):
        raise Error(f'"{buffer.name}" was given {problem}.', buffer.location)
    try:
        array = np.asarray(as_numpy(value))
    except (TypeError, ValueError):
        array = None
    if array is None or array.dtype == object:
        raise Error(
            f'"{buffer.name}" is {type_name(buffer)}, but was given a {type(value).__name__}. '
            "Pass a NumPy array.",
            buffer.location,
        )
    return array


def _from_scalar(buffer: JobBuffer, value: object) -> Array:
    """A Python number takes the buffer's type, if that can hold it."""
    dtype = buffer.dtype
    accepted = {"b": (bool,), "i": (int,), "u": (int,), "c": (int, float, complex)}.get(
        dtype.kind, (int, float)
    )
    if isinstance(value, accepted):
        for candidate in (dtype, np.dtype(f"u{dtype.itemsize}")) if _is_signless(buffer) else (dtype,):
            try:
                return np.array(value, dtype=candidate)
            except OverflowError:
                continue
    raise Error(
        f'"{buffer.name}" is {type_name(buffer)}, which can\'t hold {value!r}. Pass a value of {dtype}.',
        buffer.location,
    )


def _check_specialised(buffer: JobBuffer, array: Array, fixed: Array) -> None:
    fixed = np.asarray(fixed).astype(array.dtype)
    if array.tobytes() != fixed.tobytes():
        remedy = (
            f'Specialise the original program again: with that value, or with keep=["{buffer.name}"].'
            if buffer.preconditions.value is None
            else retracing_advice(buffer.dtype)
        )
        raise Error(
            f'The program was specialised for "{buffer.name}" = {np.squeeze(fixed)}, but was given {array}. '
            + remedy,
            buffer.location,
        )


def _check_strides(buffer: JobBuffer, strides: tuple[int, ...]) -> None:
    if buffer.preconditions.strides is None or not all(buffer.shape):
        return
    wanted = tuple(step * buffer.dtype.itemsize for step in buffer.preconditions.strides)
    if any(size > 1 and a != b for size, a, b in zip(buffer.shape, strides, wanted, strict=True)):
        raise Error(
            f'"{buffer.name}" has the strides {strides}, but the function was traced for {wanted}. '
            "They decide whether it updates a view or a copy. Trace it with an example that is laid out "
            "like this array, or pass np.ascontiguousarray() of both.",
            buffer.location,
        )


def _overlaps_itself(array: Array) -> bool:
    """If two elements do, then so do two that first differ in an index that is 0 for one of them."""
    if array.flags.forc:
        return False
    rows = (array[(0,) * dim] for dim in range(array.ndim))
    return any(np.shares_memory(each[:1], each[1:]) for each in rows)


def _check_writable(buffer: JobBuffer, value: object) -> None:
    if not isinstance(value, np.ndarray):
        problem = f"a {type(value).__name__}. Pass a NumPy array"
    elif not value.flags.writeable:
        problem = "a read-only array. Pass a copy"
    elif _overlaps_itself(np.asarray(value)):
        problem = "an array whose elements overlap. Pass a copy"
    else:
        return
    raise Error(f'"{buffer.name}" is updated in place, but was given {problem}.', buffer.location)
