"""Traced arrays: views of storages, which alias and are updated as NumPy's arrays are."""

import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from meshdsl.frontends.numpy import integers, layouts
from meshdsl.frontends.numpy.aliasing import AliasSet
from meshdsl.frontends.numpy.dispatch import (
    IMPLEMENTATIONS,
    Function,
    TracedBase,
    is_traced,
    record,
    traced_in,
)
from meshdsl.frontends.numpy.frames import variable_where
from meshdsl.frontends.numpy.operators import ArrayMethods
from meshdsl.frontends.numpy.recording import CLOSURES, Origins, current, refuse, retrace_with
from meshdsl.frontends.numpy.storage import AliasCell
from meshdsl.scalar.expressions import Scalar, constant
from meshdsl.support import limits
from meshdsl.support.element_types import custom_semantics
from meshdsl.support.sparse import is_sparse
from meshdsl.tensor.builder import assign, generate
from meshdsl.tensor.dtypes import BOOL, INT, DType, element_type
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import ConstantOp, GenerateOp, Indices, Shape, Value
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.scalars import from_index, literal
from meshdsl.tensor.sizes import broadcast_shapes, capacity_of, is_dynamic, length_of

Kind = Literal["array", "scalar", "python"]
"""What it stands for. Scalars never change, and Python's take the type of the arrays that they meet."""
Locate = Callable[[Indices], Sequence[Scalar]]
PYTHON_NUMBERS = (bool, int, float, complex)
PLAIN_ARRAY = (
    "a plain array, which a program can't change. Pass it as an argument, or copy it with np.array()"
)
_SEQUENCES = (list, tuple, str)
_KEEP_BOOLEANS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_CONTIGUOUS = (np.ascontiguousarray, np.asfortranarray, np.require)
_CONVERSIONS = (np.array, np.asarray, np.asanyarray, np.astype)


class Traced(ArrayMethods):
    chosen_by: Origins = frozenset()
    """Those of the loop or the branch that decides which of several objects it stands for."""

    def __init__(
        self,
        storage: AliasCell,
        shape: Shape,
        strides: Shape,
        locate: Locate | None = None,
        kind: Kind = "array",
        read_only: str = "",
        aliases: AliasSet | None = None,
    ) -> None:
        if len(shape) > limits.DIMENSIONS:
            refuse(f"this array is over the limit of {limits.DIMENSIONS} dimensions. Merge some.")
        check_dtype(storage.dtype)
        self.storage, self.dtype, self.kind = storage, storage.dtype, kind
        vars(self)["dynamic_shape" if any(map(is_dynamic, shape)) else "shape"] = shape
        self.element_strides = strides
        """NumPy's strides, in elements. They only decide whether a reshape is a view."""
        self.locate = locate
        """From its subscripts to the storage's, unless it is all of that."""
        self.read_only = read_only
        """Why it can't be updated."""
        has_order = sum(extent > 1 for extent in shape) > 1
        self.aliases = aliases or AliasSet(current().laid_out_by if has_order else frozenset())
        self.value_range = range(2) if self.dtype == BOOL else integers.ANY
        """The values that it can take, if it is a Python integer."""
        self._made_in = current().blocks[-1] if current().call.startswith(("np.", "indexing")) else None
        self._view_maps: list[weakref.ref[Any]] = []
        """The functions by which its views reach it. They rely on its shape."""
        self.row_of: tuple[Traced, int] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Code that asks whether it has an array or a number must get the same answer as untraced."""
        if self.kind == "array":
            return np.ndarray
        return type(self.dtype.type(0).item()) if self.kind == "python" else self.dtype.type

    def __getattr__(self, name: str) -> Any:
        """Outside the library, a length that changes at run time is a traced integer."""
        if name != "shape":
            return super().__getattr__(name)
        return (
            self.dynamic_shape
            if current().call
            else record("shape", lambda: tuple(map(as_number, self.shape)))
        )

    def change_shape(self, shape: Any) -> None:
        is_viewed = any(each() for each in self._view_maps)
        if is_viewed or self.kind != "array" or self._made_in is not current().blocks[-1]:
            refuse(
                "assigning to ndarray.shape can't be traced for an argument, an array from outside a loop or "
                "a branch, or one that has views. Write a = a.reshape(shape).",
                self.origins(),
            )
        reshaped = np.reshape(self.alias(self.aliases), shape, copy=False)
        vars(self).pop("shape", None)
        vars(self).update(vars(reshaped))

    def origins(self) -> Origins:
        return self.storage.parent.origins() if isinstance(self.storage, Lens) else self.storage.origins

    def length(self) -> Any:
        return self.shape[0] if self.ndim else len(self)

    def try_to_fix_shape(self) -> None:
        for size in vars(self).get("dynamic_shape", ()):
            if is_dynamic(size):
                size.try_to_fix()

    def set_name(self, name: str) -> None:
        if not (self.locate or self.storage.name):
            self.storage.name = name
            self.storage.current.name = self.storage.current.name or name

    def note_layout(self, function: Function, options: Mapping[str, Any], result: Any) -> None:
        if not isinstance(result, Traced) or not (arguments := self.aliases.laid_out_by):
            return
        is_ordered, reshapes = options.get("order") in ("C", "F"), function in (np.reshape, np.ravel)
        if reshapes and not is_ordered:
            current().fixed_layouts |= arguments
        converts = function in _CONTIGUOUS or (function in _CONVERSIONS and is_ordered)
        is_sure = function is np.reshape and layouts.only_splits(self.shape, result.shape)
        if (reshapes or converts) and not (is_sure or options.get("copy")) and result.dtype == self.dtype:
            if result is self:
                self.aliases.itself_or_copy()
            else:
                result.aliases = self.aliases.view_or_copy()
        elif result.aliases is not self.aliases and (is_ordered or sum(x > 1 for x in result.shape) > 1):
            result.aliases.laid_out_by = frozenset() if is_ordered else result.aliases.laid_out_by | arguments

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if any(each is None or is_sparse(each) for each in operands):
            return NotImplemented
        if self.kind == "python" and ufunc in (np.equal, np.not_equal) and type(operands[1]) in _SEQUENCES:
            return NotImplemented
        if (
            ufunc is np.multiply
            and self.kind != "array"
            and self.dtype.kind in "iu"
            and any(type(x) in _SEQUENCES for x in operands)
        ):
            self._needs_contents()  # It repeats the sequence.
        if not all(map(is_python_number, operands)):
            return ufunc(*operands)

        def as_python_does() -> Any:
            counts = ufunc not in _KEEP_BOOLEANS
            numbers = [cast(each, int) if counts and lift(each).dtype == BOOL else each for each in operands]
            if ufunc is np.power and integers.has_negative_exponent(*operands):
                numbers[0] = cast(numbers[0], float)
            results = ufunc(*numbers)
            for result in traced_in(results):
                assert isinstance(result, Traced)
                result.kind = "python"
            integers.check_operation(ufunc, operands, results)
            return results

        return record(ufunc.__name__, as_python_does)

    def update(self, ufunc: np.ufunc, other: Any) -> Any:
        return super().update(ufunc, other) if self.kind == "array" else self.operate(ufunc, self, other)

    def located(self, indices: Sequence[Scalar]) -> Indices:
        return tuple(self.locate(tuple(indices)) if self.locate else indices)

    def element(self, indices: Sequence[Scalar]) -> Scalar:
        self.aliases.read()
        return read(self.storage.get(), self.located(indices))

    def broadcast_element(self, shape: Shape, indices: Indices | None = None) -> Scalar:
        indices = variables(len(shape)) if indices is None else indices
        return self.element(broadcast_indices(self.shape, shape, indices))

    def value(self) -> Value:
        """Its present contents."""
        if not self.locate:
            self.aliases.read()
            return self.storage.get()
        return generate(self.shape, self.dtype, self.element(variables(self.ndim)), moves=True)

    def alias(self, aliases: AliasSet) -> "Traced":
        """A view of all of it."""
        return Traced(
            self.storage, self.shape, self.element_strides, self.locate, "array", self.read_only, aliases
        )

    def index_view(self, shape: Sequence[int], strides: Sequence[int], locate: Locate) -> "Traced":
        """A view whose subscripts `locate` maps to this array's."""
        if self.kind != "array":
            return wrap_value(self.value(), "array").index_view(shape, strides, locate)

        def located(at: Indices) -> Indices:
            return self.located(locate(at))

        self._view_maps.append(weakref.ref(located))
        return Traced(
            self.storage, tuple(shape), tuple(strides), located, "array", self.read_only, self.aliases
        )

    def row(self, at: int, kind: Kind) -> "Traced":
        """An item of a list that a loop has filled. It takes no op, as there may be thousands."""
        shape, strides = self.shape[1:], self.element_strides[1:]
        row = Traced(self.storage, shape, strides, lambda indices: (constant(at), *indices), kind)
        row.row_of = self, at
        return row

    def lens(
        self, forward: Callable[[Value], Value], backward: Callable[[Value], Value], strides: Shape
    ) -> "Traced":
        """A view that is no index map, such as a reshape. `backward` turns its updates into this array's."""
        if self.kind != "array":
            return wrap_value(self.value(), "array").lens(forward, backward, strides)
        self._view_maps.append(weakref.ref(forward))
        storage = Lens(
            self.alias(AliasSet()), forward, backward
        )  # What the lens does is no use of this array.
        return Traced(storage, storage.current.shape, strides, read_only=self.read_only, aliases=self.aliases)

    def check_writable(self) -> None:
        if self.kind != "array" or self.read_only:
            retrace_with(CLOSURES)  # It may be a copy of a closed-over array.
            reason = self.read_only or "a scalar. Assign the new value to its variable"
            refuse(f"this updates {reason}.")
        self.aliases.write()

    def overwrite(self, value: Value) -> None:
        """Gives it the contents of a value of its shape and type."""
        self.check_writable()
        if not self.locate:
            self.storage.set(value)
            return
        loops = variables(self.ndim)
        if self.size and (element := read(value, loops)) is not self.element(loops):
            self.storage.set(assign(self.storage.get(), self.shape, self.located(loops), element))


def check_dtype(dtype: DType) -> None:
    """The tensor IR also has bfloat16, for which NumPy has no rules of its own."""
    if element_type(dtype) == "bf16":
        raise TypeError(f"{dtype} is no type of number that can be compiled")


class Lens(AliasCell):
    """The elements of another array in another form, such as a new shape. Updates go back to that array."""

    def __init__(
        self, parent: Traced, forward: Callable[[Value], Value], backward: Callable[[Value], Value]
    ) -> None:
        super().__init__(forward(parent.value()))
        self.parent, self._forward, self._backward = parent, forward, backward
        self._seen = parent.storage.get()

    def get(self) -> Value:
        now = self.parent.storage.get()
        if now is not self._seen or self.current.block not in current().blocks:
            self.current, self._seen = self._forward(self.parent.value()), now
        return self.current

    def set(self, value: Value) -> None:
        self.parent.overwrite(self._backward(value))
        self.current, self._seen = value, self.parent.storage.get()


def with_static_shape(thing: Any) -> Traced:
    """For what leaves the program."""
    array: Traced = lift(thing)
    for size in array.shape:
        operator.index(size)
    return array


def root_cell(array: Traced) -> AliasCell:
    """The cell that its updates end up in."""
    return root_cell(array.storage.parent) if isinstance(array.storage, Lens) else array.storage


def as_number(size: int) -> Any:
    """A size as a Python integer, which is traced if the size is dynamic."""
    if not is_dynamic(size):
        return size
    current().origins |= current().loop_origins | current().size_origins.get(size, frozenset())
    number = wrap_value(generate((), INT, from_index(length_of(size))), "python")
    number.value_range = range(capacity_of(size) + 1)
    return number


def is_python_number(thing: Any) -> bool:
    return thing.kind == "python" if isinstance(thing, Traced) else type(thing) in PYTHON_NUMBERS


def broadcast_indices(shape: Shape, target: Shape, indices: Indices) -> Indices:
    extra = len(target) - len(shape)
    return tuple(
        index if extent != 1 or wanted == 1 else constant(0)
        for extent, wanted, index in zip(shape, target[extra:], indices[extra:], strict=True)
    )


def wrap_value(value: Value, kind: Kind | None = None, strides: Shape | None = None) -> Traced:
    """A new array with this value. Without dimensions it is a scalar, as NumPy's results are."""
    kind = kind or ("array" if value.shape else "scalar")
    storage = AliasCell(value, is_constant=kind != "array")
    return Traced(storage, value.shape, strides or layouts.row_major(value.shape), kind=kind)


def generated(
    shape: Sequence[int], dtype: DType, element: Callable[[Indices], Scalar], moves: bool = False
) -> Any:
    return wrap_value(generate(tuple(shape), dtype, element(variables(len(shape))), moves))


def mapped(dtype: DType, function: Callable[..., Scalar], *arrays: Traced) -> Any:
    """A function of the arrays' elements, with broadcasting."""
    shape = broadcast_shapes(*(each.shape for each in arrays))
    return from_elements(shape, dtype, function(*(each.broadcast_element(shape) for each in arrays)), arrays)


def shared(value: Value) -> Value:
    """An earlier value with the same elements, so that two masks `x > 0` or two bounds `start[i]` are one."""
    assert isinstance(value, GenerateOp)
    known: Value = current().shared.setdefault((value.block, value.shape, value.expression), value)
    return known


def from_elements(shape: Shape, dtype: DType, expression: Scalar, arrays: Sequence[Traced]) -> Any:
    """The result of an elementwise op, which NumPy lays out like the arrays that it reads."""
    value: Value = generate(shape, dtype, expression)
    value = shared(value) if dtype == BOOL else value
    return wrap_value(
        value, strides=layouts.like(shape, [(each.shape, each.element_strides) for each in arrays])
    )


def cast(thing: Any, dtype: Any) -> Any:
    """Converts to a traced array of this type. One that is that already is not copied."""
    dtype = np.dtype(dtype)
    if type(thing) in PYTHON_NUMBERS:
        return wrap_value(generate((), dtype, literal(np.array(thing, dtype), dtype)))
    array = lift(thing)
    if array.dtype == dtype and array.kind != "python":
        return array
    if array.kind == "python" and array.dtype.kind == "i" and dtype.kind in "iu":
        integers.check_fits(array, dtype)
    return mapped(dtype, lambda element: converted(element, array.dtype, dtype, NUMPY), array)


def common_type(*things: Any) -> DType:
    """NumPy's promotion."""
    return np.result_type(
        *(
            lift(each).dtype.type(0).item() if isinstance(each, Traced) and each.kind == "python"
            else each if type(each) in PYTHON_NUMBERS
            else lift(each).dtype
            for each in things
        )
    )  # fmt: skip


def lift(thing: Any) -> Any:
    """Anything that NumPy takes as an array, as a traced one."""
    if isinstance(thing, Traced):
        return thing
    if isinstance(thing, TracedBase):
        return thing.as_array()
    if is_traced(thing):
        return IMPLEMENTATIONS[np.stack](thing)
    if problem := custom_semantics(thing):
        refuse(f"this uses {problem}.")
    array = np.asarray(thing)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    check_dtype(array.dtype)
    base = array.base
    if type(base) is np.ndarray and not array.flags.c_contiguous and _place(base.T) == _place(array):
        return lift(base).T
    current().lifted.append(array)
    lifted = wrap_value(_constant(array, thing), "python" if type(thing) in PYTHON_NUMBERS else None)
    lifted.read_only = PLAIN_ARRAY
    if type(thing) is int:
        lifted.value_range = range(thing, thing + 1)
    return lifted


def _place(array: Any) -> tuple[Any, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _constant(array: Any, given: Any) -> Value:
    if not array.size or (not any(array.strides)) or array.size == 1:
        first = array.flat[0] if array.size else 0
        return GenerateOp(array.shape, array.dtype, literal(first, array.dtype), inline=True)
    constants = current().constants
    known: ConstantOp | None = constants.get(_place(array))
    # The array may have changed since it was last used, and may change again.
    if known is None or not np.array_equal(known.data, array, equal_nan=True):
        known = constants[_place(array)] = ConstantOp(array.shape, array.dtype, np.array(array, order="C"))
        known.name, known.label = variable_where(lambda held: held is given), "constant"
    return known
