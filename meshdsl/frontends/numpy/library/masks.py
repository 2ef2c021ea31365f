"""Boolean indexing. The length of `a[mask]` depends on data, so it is kept as all of `a` and the mask."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, generated, is_python_number, lift, mapped
from meshdsl.frontends.numpy.dispatch import IMPLEMENTATIONS, Function, implements, origins_of, record
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.library.reductions import identity_of
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.operators import ArrayOperators
from meshdsl.frontends.numpy.recording import CLOSURES, Origins, refuse, retrace_with
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.elements import variables
from meshdsl.tensor.ir import Shape
from meshdsl.tensor.ops.scalars import checked, from_index

_ELEMENTWISE: tuple[Function, ...] = (np.where, np.clip, np.round, np.isclose, np.angle, np.sinc)
_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.nansum, np.nanmean, np.nanstd)
_EXTREMA = {np.max: np.maximum, np.amax: np.maximum, np.min: np.minimum, np.amin: np.minimum}
_OTHER_FUNCTIONS: dict[Function, Function] = {}


def on_selections(*functions: Function) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        _OTHER_FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


class Selection(ArrayOperators):
    """It can be computed with, reduced over its length, and assigned under the same mask."""

    def __init__(self, values: Traced, mask: Traced, place: int) -> None:
        self.values, self.mask, self.place = values, mask, place
        self._after = values.ndim - place - mask.ndim
        self.dtype, self.ndim = values.dtype, place + 1 + self._after
        self.where = mask[(..., *[None] * self._after)]

    def origins(self) -> Origins:
        return self.values.origins() | self.mask.origins()

    def as_array(self) -> NoReturn:
        self.refuse("this use")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        retrace_with(self.mask.origins())
        retrace_with(CLOSURES)  # It may index a closed-over array.
        self.as_array()

    T = property(as_array)
    size = property(lambda self: math.prod(self.shape))

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length is a traced Python integer."""
        retrace_with(self.mask.origins())
        extents = self.values.shape
        return (*extents[: self.place], self.mask.sum().item(), *extents[self.place + self.mask.ndim :])

    def copy(self) -> "Selection":
        return self._with(self.values.copy())

    def __len__(self) -> int:
        self.refuse("the length")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer) and not isinstance(key, bool) and not self.place:
            return record("indexing", self._row, key)
        return record("indexing", lambda: self._part(self._inner(key)))

    def _row(self, at: Any) -> Any:
        retrace_with(self.mask.origins())
        chosen: Any = self.mask.ravel()
        rank = np.where(at < 0, at + chosen.sum(), at)
        is_it = chosen & (chosen.cumsum() == rank + 1)
        require(is_it.any(), "an index is out of bounds for a selection by a mask")
        row = self.values[np.unravel_index(is_it.argmax(), self.mask.shape)]
        row.read_only = "a row of a selection by a mask. Update a copy"
        return row

    def __setitem__(self, key: Any, value: Any) -> None:
        def assign() -> None:
            inner = self._inner(key)
            self.values[inner] = self._part(inner).aligned(value)

        record("assignment", assign)

    def _part(self, key: tuple[Any, ...]) -> "Selection":
        return Selection(self.values[key], self.mask, self.place)

    def _inner(self, key: Any) -> tuple[Any, ...]:
        """An index that picks only after the selected dimension, as one for all the elements."""
        parts = key if isinstance(key, tuple) else (key,)
        whole, rest = parts[: self.place + 1], parts[self.place + 1 :]
        picks = [lift(each) for each in rest if not (each is None or each is ... or isinstance(each, slice))]
        is_whole = all(isinstance(each, slice) and each == slice(None) for each in whole)
        if not is_whole or len(picks) > 1 or any(each.dtype.kind == "b" for each in picks):
            self.refuse("indexing")
        return (*[slice(None)] * (self.place + self.mask.ndim), *rest)

    def refuse(self, what: str, *operands: Any) -> NoReturn:
        retrace_with(self.mask.origins())
        refuse(
            f"{what} of a selection by a mask can't be traced, as its size depends on data. "
            "Use np.where(mask, a, b), and mask.sum() for its size, or return the whole array and the mask, "
            "and select outside.",
            origins_of((self, operands)),
        )

    def aligned(self, operand: Any) -> Any:
        """The operand, broadcastable against all the elements."""
        if not isinstance(operand, Selection):
            extents = () if is_python_number(operand) else lift(operand).shape
            if math.prod(extents[: max(len(extents) - self._after, 0)]) != 1:
                self.refuse("an array in place of each element", operand)
            return operand
        if operand._key() != self._key():
            self.refuse("a different mask in place of that", operand)
        return operand.values

    def _key(self) -> tuple[Any, ...]:
        return self.mask.shape, self.mask.element(variables(self.mask.ndim)), self._after

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any
    ) -> Any:
        if method == "at":
            return record(f"np.{ufunc.__name__}.at", IMPLEMENTATIONS[np.ufunc.at], ufunc, *inputs)
        if ufunc is np.matmul and not out:
            return self.__array_function__(ufunc, (), inputs, kwargs)
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or (out and out[0] is not self):
            self.refuse(f"np.{ufunc.__name__}", inputs)
        options = kwargs | ({"out": self.values} if out else {})
        values = record(f"np.{ufunc.__name__}", lambda: ufunc(*map(self.aligned, inputs), **options))
        return self if out else self._with(values)

    def _with(self, values: Traced) -> "Selection":
        return record("indexing", Selection, values, self.mask, values.ndim - self.mask.ndim - self._after)  # type: ignore[no-any-return]

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"np.{function.__name__}"
        if function in _ELEMENTWISE and not kwargs and (function is not np.where or len(args) == 3):
            return self._with(
                record(
                    name, lambda: function(*(each if each is None else self.aligned(each) for each in args))
                )
            )
        if implementation := _OTHER_FUNCTIONS.get(function):
            try:
                inspect.signature(implementation).bind(*args, **kwargs)
            except TypeError:
                self.refuse(f"{name} with these arguments", args)
            retrace_with(self.mask.origins())
            return record(name, implementation, *args, **kwargs)
        if (function not in _REDUCTIONS and function not in _EXTREMA) or args[0] is not self:
            self.refuse(name, args)
        return record(name, self._reduced, function, *args[1:], **kwargs)

    def _reduced(self, function: Function, axis: Any = None, **options: Any) -> Any:
        axes, place, width = normalize_axes(axis, self.ndim), self.place, self.mask.ndim
        own = [dim if dim < place else dim + width - 1 for dim in axes if dim != place]
        if place not in axes and not options.get("keepdims"):
            values = function(self.values, axis=tuple(own), **options)
            return Selection(values, self.mask, place - sum(dim < place for dim in axes))
        if place not in axes or (options.get("keepdims") and width != 1):
            self.refuse("keepdims=")
        options |= {"axis": (*own, *range(place, place + width)), "where": self.where}
        if function not in _EXTREMA or "initial" in options:
            return function(self.values, **options)
        extremum = function(self.values, initial=identity_of(_EXTREMA[function], self.dtype), **options)
        message = f"np.{function.__name__} of an empty selection"
        return mapped(self.dtype, lambda x, some: checked(x, some, message), extremum, self.mask.any())

    def astype(self, dtype: Any) -> Any:
        return self._with(self.values.astype(dtype))


class Positions(Selection):
    """One result of `np.nonzero`: the indices along one dimension where a mask is true."""

    def __init__(self, mask: Traced, dim: int) -> None:
        super().__init__(generated(mask.shape, INT, lambda at: from_index(at[dim])), mask, 0)
        self.dim = dim

    def update(self, ufunc: np.ufunc, other: Any) -> NoReturn:
        self.refuse("an update of the positions")


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Positions, ...]:
    array = lift(a)
    retrace_with(array.origins())
    if not array.ndim:
        raise ValueError("a scalar has no positions")
    mask = array.astype(bool)
    return tuple(Positions(mask, dim) for dim in range(mask.ndim))


implements(np.flatnonzero)(lambda a: nonzero(lift(a).ravel())[0])


def with_masks(key: Any, shape: Shape) -> tuple[Any, ...]:
    """The index, with a mask in place of the complete results of `np.nonzero(mask)`, if it fits."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for at, first in enumerate(parts):
        if isinstance(first, Positions) and (at or first.mask.shape == shape[: first.mask.ndim]):
            dims = range(first.mask.ndim)
            run = [each for each in parts[at : at + len(dims)] if isinstance(each, Positions)]
            if [each.dim for each in run if each.mask is first.mask] == list(dims):
                parts[at : at + len(dims)] = [first.mask]
    return tuple(parts)


def selected_subscripts(key: Any, shape: Shape) -> tuple[tuple[Any, ...], Traced] | None:
    """If selections by one mask lead an index: the index with 0 for each element left out, and that mask."""
    first, *others = parts = with_masks(key, shape) or (None,)
    if not isinstance(first, Selection) or first.ndim != 1 or not first.mask.ndim:
        return None
    retrace_with(first.mask.origins())
    arrays = [each for each in others if not (each is None or each is ... or isinstance(each, slice))]
    for each in (first, *arrays):
        array = each if isinstance(each, Selection) else lift(each)
        if array.ndim != isinstance(each, Selection) or array.dtype.kind not in "iu":
            first.refuse("an index with other arrays, or of booleans, made", key)
    chosen = (np.where(first.mask, first.aligned(x), 0) if isinstance(x, Selection) else x for x in parts)
    return tuple(chosen), first.mask
