"""Elements by their places in row-major order: `a.flat`, `put` and `resize`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, lift
from meshdsl.frontends.numpy.dispatch import implements, is_traced, record, unsupported
from meshdsl.frontends.numpy.library.creation import arange, full
from meshdsl.frontends.numpy.library.lookups import bounded_by_mode
from meshdsl.frontends.numpy.library.shapes import as_shape
from meshdsl.frontends.numpy.library.subscripts import normalize_indices
from meshdsl.frontends.numpy.operators import ArrayOperators
from meshdsl.frontends.numpy.recording import Origins
from meshdsl.tensor.sizes import is_dynamic


@implements(np.flatiter)
class FlatView(ArrayOperators):
    """`a.flat`. It reads and updates the array in any layout."""

    def __init__(self, array: Traced) -> None:
        self.base = array

    def origins(self) -> Origins:
        return self.base.origins()

    def as_array(self) -> Any:
        return self.base.flatten()

    copy = as_array

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "at" or "out" in kwargs:
            unsupported("an update of ndarray.flat by a ufunc", self)
        return getattr(ufunc, method)(*map(_flattened, inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_flattened(args), **{name: _flattened(each) for name, each in kwargs.items()})

    def __getitem__(self, key: Any) -> Any:
        return record("indexing", self._read, key)

    def _read(self, key: Any) -> Any:
        if line := self._line(key):
            return self.base[line]
        if isinstance(key, slice) or key is Ellipsis or _is_mask(key):
            return self.as_array()[key]
        return np.atleast_1d(self.base)[self._subscripts(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        record("assignment", self._assign, slice(None) if key is Ellipsis else key, value)

    def _assign(self, key: Any, value: Any) -> None:
        array: Any = np.atleast_1d(self.base)
        if isinstance(key, slice) and key == slice(None):
            array[...] = _cycled(value, array.shape)
            return
        if line := self._line(key):
            array[line] = _cycled(value, line[0].shape)
            return
        if isinstance(key, slice):
            key = arange(*key.indices(len(self)))
        elif _is_mask(key):
            array[np.reshape(key, array.shape)] = value
            return
        array[self._subscripts(key)] = _cycled(value, lift(key).shape)

    def _line(self, key: Any) -> tuple[Any, ...]:
        """The subscripts of a slice that goes straight through the array, as a diagonal does."""
        shape = self.base.shape
        if (
            not isinstance(key, slice)
            or is_traced([key.start, key.stop, key.step])
            or any(map(is_dynamic, shape))
        ):
            return ()
        if len(shape) < 2 or len(places := range(*key.indices(len(self)))) < 2:
            return ()
        first, second, last = (np.array(np.unravel_index(places[at], shape)) for at in (0, 1, -1))
        if (first + (len(places) - 1) * (second - first) != last).any():
            return ()
        return tuple(arange(len(places)) * int(b - a) + int(a) for a, b in zip(first, second, strict=True))

    def _subscripts(self, key: Any) -> Any:
        places = lift(key) if is_traced(key) else np.asarray(key)
        if places.dtype.kind not in "iu" or isinstance(key, tuple):
            raise IndexError("a flat index must be a slice, or made of integers or booleans")
        return np.unravel_index(normalize_indices(places, len(self)), self.base.shape or (1,))


def _is_mask(key: Any) -> bool:
    return getattr(key, "dtype", None) == np.bool_


def _flattened(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return type(thing)(map(_flattened, thing))
    return thing.as_array() if isinstance(thing, FlatView) else thing


def _cycled(values: Any, shape: tuple[int, ...]) -> Any:
    """A scalar stays as it is, as a Python number must fit the array that takes it."""
    return resize(values, shape) if lift(values).shape else values


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    values, shape = lift(a).ravel(), as_shape(new_shape)
    if not values.size:
        return full(shape, 0, values.dtype)
    count = math.prod(shape)
    return np.tile(values, -(-count // values.size))[:count].reshape(shape)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    array, places = lift(a), lift(ind) if is_traced(ind) else np.asarray(ind)
    if lift(v).size:
        FlatView(array)[
            bounded_by_mode(places.ravel().astype(int, casting="same_kind"), array.size, mode)
        ] = v
