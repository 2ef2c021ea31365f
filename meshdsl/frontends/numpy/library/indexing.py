"""`a[key]` and `a[key] = value`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, common_type, lift, shared, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, unsupported
from meshdsl.frontends.numpy.library.elementwise import copyto, fitted
from meshdsl.frontends.numpy.library.masks import Selection, selected_subscripts, with_masks
from meshdsl.frontends.numpy.library.subscripts import (
    dimensions_of,
    expand_index,
    is_array,
    is_mask,
    normalize_indices,
    slice_bounds,
)
from meshdsl.frontends.numpy.library.ufuncs import op_of
from meshdsl.scalar.expressions import Scalar, binary
from meshdsl.scalar.linear import linear
from meshdsl.tensor.builder import assign, scatter
from meshdsl.tensor.elements import evaluated, variable, variables
from meshdsl.tensor.ir import Indices, Shape
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.movement import gather
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.scalars import to_index
from meshdsl.tensor.sizes import broadcast_shapes


@dataclass
class _Addresses:
    """The elements that an index picks: for each of a shape's, its subscripts in the array."""

    shape: Shape
    subscripts: Indices
    strides: Shape | None
    """Set if they are a view."""

    @property
    def are_distinct(self) -> bool:
        """Whether they are linear, and each loop has a subscript to itself, as along a diagonal."""
        loops, forms = (
            set(variables(len(self.shape))),
            [linear(each).terms.keys() for each in self.subscripts],
        )
        return all(each <= loops for each in forms) and all({loop} in forms for loop in loops)

    def view_of(self, array: Traced) -> Traced:
        assert self.strides is not None
        if self.shape == array.shape and self.subscripts == variables(array.ndim) and array.kind == "array":
            return array.alias(array.aliases)
        return array.index_view(
            self.shape, self.strides, lambda at: [evaluated(each, at) for each in self.subscripts]
        )


def _addresses(array: Traced, parts: Sequence[Any]) -> _Addresses:
    parts = _without_masks(parts, array.shape)
    picking = [at for at, each in enumerate(parts) if is_array(each)]
    common = broadcast_shapes(*(parts[at].shape for at in picking))
    # The arrays' dimensions take their place if they stand together, and come first otherwise.
    first = picking[0] if picking and picking[-1] - picking[0] < len(picking) else 0
    shape: list[int] = []
    strides, subscripts = [], []
    dims = iter(zip(array.shape, array.element_strides, strict=True))
    for at, part in enumerate(parts):
        if at == first:
            loops = variables(len(shape) + len(common))[len(shape) :]
            shape += common
        extent, stride = next(dims) if dimensions_of(part) else (1, 0)
        if is_array(part):
            subscripts.append(to_index(normalize_indices(part, extent).broadcast_element(common, loops)))
        elif part is not Ellipsis:
            start, length, step = slice_bounds(part or slice(None), extent)
            subscripts += [variable(len(shape)) * step + start] if part else []
            shape.append(length)
            strides.append(stride * step)
    return _Addresses(tuple(shape), tuple(subscripts), None if common else tuple(strides))


def _without_masks(parts: Sequence[Any], shape: Shape) -> list[Any]:
    plain: list[Any] = []
    dim = 0
    for part in parts:
        if is_mask(part) and (not part.shape or part.shape != shape[dim : dim + part.ndim]):
            raise IndexError(f"a mask of shape {part.shape} doesn't fit dimension {dim} of {shape}")
        if is_mask(part) and isinstance(part, Traced):
            unsupported("a mask beside other arrays in an index", part)
        plain += np.nonzero(part) if is_mask(part) else [part]
        dim += dimensions_of(part)
    return plain


def _masked(array: Traced, parts: Sequence[Any]) -> tuple[Traced, Traced, int] | None:
    """If the only array is a traced mask: the view that it selects from, the mask, and its dimension."""
    arrays = [at for at, each in enumerate(parts) if is_array(each) and (each.shape or is_mask(each))]
    if len(arrays) != 1 or not (isinstance(mask := parts[arrays[0]], Traced) and is_mask(mask)):
        return None
    before, after = parts[: arrays[0]], parts[arrays[0] + 1 :]
    place = sum(each is None or isinstance(each, slice) for each in before)
    if place and any(map(is_array, [*before, *after])):
        return None
    view = _addresses(array, [*before, *[slice(None)] * mask.ndim, *after]).view_of(array)
    if view.shape[place : place + mask.ndim] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} doesn't fit an array of shape {array.shape}")
    return view, mask, place


@implements(operator.getitem)
def getitem(array: Traced, key: Any) -> Any:
    if selected := selected_subscripts(key, array.shape):
        return Selection(getitem(array, selected[0]), selected[1], 0)
    parts = expand_index(with_masks(key, array.shape), array.shape)
    if masked := _masked(array, parts):
        view, mask, place = masked
        snapshot = wrap_value(mask.value())
        snapshot.storage.origins = mask.origins()
        return Selection(view.copy(), snapshot, place)
    addresses = _addresses(array, parts)
    # An array without dimensions copies, where a scalar gives a view.
    copies = any(isinstance(each, np.ndarray) for each in (key if isinstance(key, tuple) else [key]))
    if (
        addresses.strides is not None
        and not copies
        and (addresses.shape or any(each is Ellipsis for each in parts))
    ):
        return addresses.view_of(array)
    value = gather(array.value(), addresses.shape, addresses.subscripts)
    return wrap_value(value if value.shape or value.dtype.kind not in "iu" else shared(value))


@implements(operator.setitem)
def setitem(array: Traced, key: Any, value: Any) -> None:
    array.check_writable()
    key, value, guard = _guarded(array, key, value)
    parts = expand_index(key, array.shape)
    if masked := _masked(array, parts):
        view, mask, place = masked
        selection = Selection(view, mask, place)
        copyto(view, selection.aligned(value), "unsafe", selection.where)
    elif (addresses := _addresses(array, parts)).strides is not None:
        copyto(addresses.view_of(array), value, "unsafe")
    else:
        element = fitted(value, addresses.shape, array.dtype).element(variables(len(addresses.shape)))
        if guard is None and addresses.are_distinct:
            start, indices = array.storage.get(), array.located(addresses.subscripts)
            array.storage.set(assign(start, addresses.shape, indices, element))
        else:
            _scatter(array, addresses, lambda _: element, guard)


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, array: Any, key: Any, operand: Any = None) -> None:
    array = lift(array)
    array.check_writable()
    key, operand, guard = _guarded(array, key, operand)
    given = operand.values if isinstance(operand, Selection) else operand
    dtype = array.dtype if operand is None else common_type(array, given)
    if operand is None or not (name := op_of(ufunc, dtype)):
        unsupported(f"np.{ufunc.__name__}.at of {dtype}", array, key, operand)
    parts = expand_index(key, array.shape)
    if _masked(array, parts):
        array[key] = ufunc(array[key], operand)
        return
    addresses = _addresses(array, parts)
    term = fitted(operand, addresses.shape, dtype).element(variables(len(addresses.shape)))
    _scatter(
        array,
        addresses,
        lambda old: converted(
            binary(name, converted(old, array.dtype, dtype, NUMPY), term), dtype, array.dtype, NUMPY
        ),
        guard,
    )


def _guarded(array: Traced, key: Any, value: Any) -> tuple[Any, Any, Scalar | None]:
    """For an update at subscripts that a mask selects: all subscripts, all values, and the mask's element."""
    if not (selected := selected_subscripts(key, array.shape)):
        return with_masks(key, array.shape), value, None
    target = getitem(array, key)
    return selected[0], target.aligned(value), target.where.broadcast_element(target.values.shape)


def _scatter(
    array: Traced, addresses: _Addresses, new: Callable[[Scalar], Scalar], guard: Scalar | None
) -> None:
    """Readdresses the elements in their order, so that the last of repeated indices wins."""
    if 0 not in addresses.shape:
        start, indices = array.storage.get(), array.located(addresses.subscripts)
        array.storage.set(*scatter([start], addresses.shape, indices, lambda old: [new(old)], guard))
