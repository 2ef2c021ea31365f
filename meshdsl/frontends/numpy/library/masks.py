"""Boolean indexing. The length of `a[mask]` depends on data, so it is kept as all of `a` and the mask."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from meshdsl.frontends.numpy.arrays import Traced, as_number, generated, is_python_number, lift, mapped
from meshdsl.frontends.numpy.dispatch import (
    IMPLEMENTATIONS,
    Function,
    implements,
    is_traced,
    name_of,
    origins_of,
    record,
)
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.library.reductions import identity_of
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.operators import ArrayOperators
from meshdsl.frontends.numpy.recording import CLOSURES, Origins, refuse, retrace_with
from meshdsl.tensor.dtypes import BOOL, INT
from meshdsl.tensor.elements import variables
from meshdsl.tensor.ir import Shape
from meshdsl.tensor.ops.scalars import checked, from_index, literal
from meshdsl.tensor.sizes import capacities, is_dynamic

_ELEMENTWISE: tuple[Function, ...] = (np.where, np.clip, np.round, np.isclose, np.angle, np.sinc, np.real,
                                      np.imag, np.nan_to_num)  # fmt: skip
_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.nansum, np.nanprod, np.nanmean,
               np.nanvar, np.nanstd)  # fmt: skip
_EXTREMA = {np.max: np.maximum, np.amax: np.maximum, np.min: np.minimum, np.amin: np.minimum}
_OTHER_FUNCTIONS: dict[Function, Function] = {}


def on_selections(*functions: Function) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        _OTHER_FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def on_arrays_and_selections(function: Function) -> Callable[[Function], Function]:
    return lambda implementation: implements(function)(on_selections(function)(implementation))


class Selection(ArrayOperators):
    """It can be computed with, reduced over its length, assigned under the same mask, and returned."""

    def __init__(self, values: Any, mask: Any, place: int) -> None:
        self.values, self.mask, self.place = values, mask, place
        self._after = values.ndim - place - mask.ndim
        self.dtype, self.ndim = values.dtype, place + 1 + self._after
        self.where = mask[(..., *[None] * self._after)]

    def origins(self) -> Origins:
        return origins_of((self.values, self.mask))

    def as_array(self) -> NoReturn:
        self.refuse("this use")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        retrace_with(self.mask.origins())
        retrace_with(CLOSURES)  # It may index a closed-over array.
        self.as_array()

    def as_selection(self) -> "Selection":
        return self

    T = property(lambda self: self.transpose())
    size = property(lambda self: math.prod(self.shape))
    real = property(np.real)
    imag = property(np.imag)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length is a traced Python integer."""
        retrace_with(self.mask.origins())
        extents = self.values.shape
        return (*extents[: self.place], self.mask.sum().item(), *extents[self.place + self.mask.ndim :])

    def length(self) -> Any:
        return self.shape[0]

    def transpose(self, *axes: Any) -> "Selection":
        given = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if given is None else normalize_axis_tuple(given, self.ndim)
        dims = [[dim] for dim in range(self.values.ndim)]
        dims[self.place : self.place + self.mask.ndim] = [[*range(self.place, self.place + self.mask.ndim)]]
        values = self.values.transpose([dim for each in order for dim in dims[each]])
        return Selection(values, self.mask, order.index(self.place))

    def ravel(self) -> "Selection":
        if self.values.ndim == 1:
            return self
        values = self.values.flatten() if self.place else self.values.ravel()  # A view where NumPy's is.
        values.read_only = "a flattened selection by a mask. Update a copy"
        return Selection(values, np.broadcast_to(self.where, self.values.shape).ravel(), 0)

    def flatten(self) -> "Selection":
        return self.ravel().copy()

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def along_one_dimension(self) -> "Selection":
        """The same selection, by a mask that is a vector."""
        if self.mask.ndim == 1:
            return self
        before, after = self.values.shape[: self.place], self.values.shape[self.place + self.mask.ndim :]
        return Selection(self.values.reshape(*before, self.mask.size, *after), self.mask.ravel(), self.place)

    def copy(self) -> "Selection":
        return self.with_values(self.values.copy())

    def __len__(self) -> int:
        self.refuse("the length")

    def __iter__(self) -> NoReturn:
        self.refuse("a loop over the elements")

    def __getitem__(self, key: Any) -> Any:
        if not self.place and isinstance(key, tuple) and key and all(type(x) in (int, slice) for x in key):
            first, *rest = key
            if first != slice(None):
                return self[first][(*[slice(None)] * isinstance(first, slice), *rest)]
        if self.place or isinstance(key, tuple | bool) or key is None or key is ...:
            return record("indexing", lambda: self._part(self._inner(key)))
        return record("indexing", self._rows, key)

    def _rows(self, key: Any) -> Any:
        if isinstance(key, slice) and key == slice(None):
            return self._part(self._inner(key))
        retrace_with(self.mask.origins())
        if isinstance(key, Selection) and key.dtype != BOOL:
            return Selection(self._at(key.values, key.where), key.mask, key.place)
        if isinstance(key, Selection):
            if key.ndim != 1 or not key.has_mask_of(self):
                self.refuse("indexing", key)
            return Selection(self.values.copy(), self.mask & key.values, 0)
        rows = self._slice(key) if isinstance(key, slice) else self._at(lift(key))
        if isinstance(key, slice) or not lift(key).ndim:
            held = rows.values if isinstance(rows, Selection) else rows
            held.read_only = "a part of a selection by a mask. Update a copy"
        return rows

    def _slice(self, key: slice) -> "Selection":
        flat = self.along_one_dimension()
        if key == slice(None, None, -1):
            return Selection(flat.values[::-1], flat.mask[::-1], 0)
        if is_traced(key.step) or operator.index(step := 1 if key.step is None else key.step) < 1:
            self.refuse("a slice with this step", key)
        ranks, count = np.cumsum(flat.mask) - 1, flat.mask.sum()
        start, stop = (
            usual if end is None else np.maximum(np.where(end < 0, count + end, end), 0)
            for end, usual in ((key.start, 0), (key.stop, count))
        )
        is_kept = (start <= ranks) & (ranks < stop) & ((ranks - start) % step == 0)
        return Selection(flat.values[...], flat.mask & is_kept, 0)

    def _at(self, places: Any, is_wanted: Any = True) -> Any:
        if places.dtype.kind not in "iu":
            self.refuse("indexing", places)
        chosen: Any = self.mask.ravel()
        places, totals = places.astype(INT), chosen.cumsum()
        ranks = np.where(places < 0, places + (count := chosen.sum()), places)
        is_inside = ((ranks >= 0) & (ranks < count)).all(where=is_wanted)
        require(is_inside, "an index is out of bounds for a selection by a mask")
        found = np.searchsorted(totals, ranks, "right") if places.ndim else (totals <= ranks).sum()
        return self.values[np.unravel_index(np.minimum(found, chosen.size - 1), self.mask.shape)]

    def __setitem__(self, key: Any, value: Any) -> None:
        def assign() -> None:
            if (
                isinstance(key, Selection)
                and (key.dtype, key.ndim) == (BOOL, self.ndim)
                and not np.ndim(value)
            ):
                np.copyto(self.values, value, "unsafe", self.aligned(key))
            else:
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
            "Use np.where(mask, a, b), and mask.sum() for its size, or return the selection and go on "
            "outside.",
            origins_of((self, operands)),
        )

    def aligned(self, operand: Any) -> Any:
        """The operand, broadcastable against all the elements."""
        if not isinstance(operand, Selection):
            extents = () if is_python_number(operand) else lift(operand).shape
            if math.prod(extents[: max(len(extents) - self._after, 0)]) != 1:
                self.refuse("an array in place of each element", operand)
            return operand
        if not operand.has_mask_of(self) or operand._after != self._after:
            self.refuse("a different mask in place of that", operand)
        return operand.values

    def has_mask_of(self, other: "Selection") -> bool:
        at = variables(self.mask.ndim)
        return self.mask.shape == other.mask.shape and self.mask.element(at) is other.mask.element(at)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any
    ) -> Any:
        if method == "at":
            return record(f"np.{ufunc.__name__}.at", IMPLEMENTATIONS[np.ufunc.at], ufunc, *inputs)
        if ufunc in _OTHER_FUNCTIONS and not out:
            return self.__array_function__(ufunc, (), inputs, kwargs)
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or (out and out[0] is not self):
            self.refuse(f"np.{ufunc.__name__}.{method}".removesuffix(".__call__"), inputs)
        options = kwargs | ({"out": self.values} if out else {})
        if ufunc is np.power and isinstance(power := inputs[1], Selection) and power.dtype.kind == "i":
            # A negative power stops the run, even if it is left out.
            inputs = inputs[0], power.with_values(np.where(power.where, power.values, 0))
        values = record(f"np.{ufunc.__name__}", lambda: ufunc(*map(self.aligned, inputs), **options))
        return self if out else self.with_values(values)

    def with_values(self, values: Any) -> "Selection":
        return record("indexing", Selection, values, self.mask, values.ndim - self.mask.ndim - self._after)  # type: ignore[no-any-return]

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        name = name_of(function)
        if function is np.where and len(args) == 1:
            function = np.nonzero
        if function in _ELEMENTWISE and kwargs.get("out") is None:
            return self.with_values(record(name, self._mapped, function, args, kwargs))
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

    def _mapped(self, function: Function, args: Any, options: Any) -> Any:
        def aligned(operand: Any) -> Any:
            return operand if operand is None else self.aligned(operand)

        return function(*map(aligned, args), **{name: aligned(each) for name, each in options.items()})

    def own_axes(self, axis: Any) -> tuple[int, ...]:
        """The dimensions of all the elements that stand for these."""
        axes, place, width = normalize_axes(axis, self.ndim), self.place, self.mask.ndim
        others = (dim if dim < place else dim + width - 1 for dim in axes if dim != place)
        return (*others, *(range(place, place + width) if place in axes else ()))

    def keeps_length(self, axis: Any) -> bool:
        """Whether a reduction along these dimensions gives a selection."""
        return self.place not in normalize_axes(axis, self.ndim)

    def with_reduced(self, values: Any, axis: Any, keepdims: bool) -> "Selection":
        """Of the results of such a reduction, which may have put new dimensions first."""
        gone = 0 if keepdims else sum(dim > self.place for dim in normalize_axes(axis, self.ndim))
        return Selection(values, self.mask, values.ndim - self.mask.ndim - self._after + gone)

    def _reduced(self, function: Function, axis: Any = None, *, where: Any = True, **options: Any) -> Any:
        options["axis"], keepdims = self.own_axes(axis), options.get("keepdims", False)
        if self.keeps_length(axis):
            values = function(self.values, where=self.aligned(where), **options)
            return self.with_reduced(values, axis, keepdims)
        if keepdims and self.mask.ndim != 1:
            self.refuse("keepdims=")
        if where is not True and function in _EXTREMA and "initial" not in options:
            raise ValueError("where= needs initial=")
        options["where"] = self.where if where is True else self.where & self.aligned(where)
        if function not in _EXTREMA or "initial" in options:
            return function(self.values, **options)
        extremum = function(self.values, initial=identity_of(_EXTREMA[function], self.dtype), **options)
        message = f"np.{function.__name__} of an empty selection"
        return mapped(self.dtype, lambda x, some: checked(x, some, message), extremum, self.mask.any())

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self.with_values(self.values.astype(dtype, copy=copy))


class Positions(Selection):
    """One result of `np.nonzero`: the indices along one dimension where a mask is true."""

    def __init__(self, mask: Traced, dim: int) -> None:
        super().__init__(generated(mask.shape, INT, lambda at: from_index(at[dim])), mask, 0)
        self.dim = dim

    def along_one_dimension(self) -> Selection:
        """Its values read the mask, so that the planner shards the two alike."""
        return Selection(np.where(self.mask, self.values, 0), self.mask, 0).along_one_dimension()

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


@implements(np.argwhere)
def argwhere(a: Any) -> Selection:
    positions = nonzero(a)
    mask = positions[0].mask
    return Selection(np.stack([np.where(mask, each.values, 0) for each in positions], -1), mask, 0)


def as_result(thing: Any) -> Selection | None:
    """If the length of what a function returns is data: as a selection by a mask that is a vector."""
    if isinstance(thing, Selection):
        retrace_with(thing.mask.origins())
        return thing.along_one_dimension()
    dims = [dim for dim, size in enumerate(thing.shape) if is_dynamic(size)] if type(thing) is Traced else []
    if len(dims) != 1:
        return None
    thing.try_to_fix_shape()
    (dim,), shape = dims, capacities(thing.shape)
    padded = generated(shape, thing.dtype, lambda _: literal(0, thing.dtype))
    padded[(*[slice(None)] * dim, slice(length := as_number(thing.shape[dim])))] = thing
    return Selection(padded, generated(shape[dim : dim + 1], INT, lambda at: from_index(*at)) < length, dim)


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
