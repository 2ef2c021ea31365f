"""The Python side of a traced array: operators, methods and conversions."""

import math
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy.dispatch import (
    IMPLEMENTATIONS,
    Function,
    TracedBase,
    dispatch,
    fix_integer_arguments,
    record,
    unsupported,
)
from meshdsl.frontends.numpy.frames import is_scipys, user_frames
from meshdsl.frontends.numpy.recording import CLOSURES, refuse, retrace_with
from meshdsl.graph.actions import TextStep

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "divmod": np.divmod, "lshift": np.left_shift,
    "rshift": np.right_shift, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_OTHERS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip
_METHODS = ("all", "any", "argmax", "argmin", "conj", "conjugate", "cumprod", "cumsum", "diagonal", "dot",
            "max", "mean", "min", "prod", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum",
            "swapaxes", "take", "trace", "var", "choose", "nonzero", "argsort", "put",
            "argpartition")  # fmt: skip


class ArrayOperators(TracedBase):
    """Subclasses give `operate`, and NumPy's two protocols."""

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        return ufunc(*operands)

    def update(self, ufunc: np.ufunc, other: Any) -> Any:
        return ufunc(self, other, out=(self,))

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        if not all(kind is type(self) or issubclass(kind, np.ndarray) for kind in types):
            return NotImplemented
        return dispatch(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, TracedBase) and type(each) is not type(self) for each in inputs):
            return NotImplemented
        name = f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__")
        if (implementation := IMPLEMENTATIONS.get(getattr(np.ufunc, method))) is None:
            unsupported(name, inputs, kwargs)
        if ufunc is np.power and (isinstance(inputs[0], int) or np.ndim(inputs[0])):
            fix_integer_arguments(inputs[1:])  # `x ** 2` is a product, and `2 ** -1` a float.
        return record(name, implementation, ufunc, *inputs, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            unsupported(f"ndarray.{name}", self)
        if not name.startswith("_") and hasattr(self.__class__, name):
            unsupported(f"{self.__class__.__name__}.{name}", self)
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        return np.clip(self, min, max, out=out, **kwargs)

    def __str__(self) -> str:
        return self._as_text(TextStep("str"))

    def __repr__(self) -> str:
        return self._as_text(TextStep("repr"))

    def __format__(self, specification: str) -> str:
        return self._as_text(TextStep("format", (specification,)))

    def _as_text(self, step: TextStep) -> str:
        text: str = IMPLEMENTATIONS[format](self, step)
        return text

    def __bool__(self) -> NoReturn:
        refuse(
            "this branches on data in code whose source isn't read, such as a generator, a property, a "
            "library or the text of exec. Move it into a function in a file, or use np.where or md.cond.",
            self.origins(),
        )

    def _needs_contents(self, *_: Any, **__: Any) -> NoReturn:
        # A closed-over array that is indexed by a traced one asks for this too.
        retrace_with(self.origins())
        retrace_with(CLOSURES)
        if is_scipys(next(user_frames())):
            unsupported("this function of SciPy")
        refuse(
            "this needs a traced array as a plain one or as a Python number, but it has no value while "
            "tracing. Keep it in NumPy's functions, convert it with .astype(), and put np.array() around a "
            "plain array that it indexes or is assigned to."
        )

    __array__ = __index__ = __int__ = __float__ = __complex__ = __round__ = item = tolist = _needs_contents
    __trunc__ = __reduce_ex__ = _needs_contents

    def __hash__(self) -> NoReturn:
        if issubclass(self.__class__, np.ndarray):
            raise TypeError("unhashable type: 'numpy.ndarray'")
        self._needs_contents()


def _install(name: str, ufunc: np.ufunc) -> None:
    setattr(ArrayOperators, f"__{name}__", lambda self, *other: self.operate(ufunc, self, *other))
    if name in _ARITHMETIC:
        setattr(ArrayOperators, f"__r{name}__", lambda self, other: self.operate(ufunc, other, self))
        setattr(ArrayOperators, f"__i{name}__", lambda self, other: self.update(ufunc, other))


for _name, _ufunc in (_ARITHMETIC | _OTHERS).items():
    _install(_name, _ufunc)


class ArrayMethods(ArrayOperators):
    """What an array has once its shape is known."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device = "cpu"

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real, lambda self, value: self.real.fill(value))
    imag = property(np.imag, lambda self, value: self.imag.fill(value))
    flat = property(
        lambda self: IMPLEMENTATIONS[np.flatiter](self), lambda self, value: self.flat.__setitem__(..., value)
    )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "strides" or (name == "dtype" and name in vars(self)):
            unsupported(f"assigning to ndarray.{name}", self)
        if name == "shape":
            record("np.reshape", self.change_shape, value)
        else:
            super().__setattr__(name, value)

    def change_shape(self, shape: Any) -> None:
        raise NotImplementedError

    def __pow__(self: Any, other: Any) -> Any:
        """NumPy takes `** 2` as `square`, whose type for booleans isn't that of `power`."""
        is_square = self.dtype == bool and isinstance(self, np.ndarray) and type(other) is int and other == 2
        return np.square(self) if is_square else self.operate(np.power, self, other)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        fix_integer_arguments(key)
        return record("indexing", IMPLEMENTATIONS[operator.getitem], self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        fix_integer_arguments(key)
        record("assignment", IMPLEMENTATIONS[operator.setitem], self, key, value)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return IMPLEMENTATIONS[np.ndarray.__array_namespace__](api_version)

    def to_device(self, device: str, stream: None = None) -> Any:
        return self

    def reshape(self: Any, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(np.astype, (self, *args), kwargs)

    def copy(self: Any, order: Any = "C") -> Any:
        return np.copy(self, order)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def flatten(self: Any, order: Any = "C") -> Any:
        return record("flatten", lambda: np.ravel(self, order).copy())

    def item(self, *place: Any) -> Any:
        retrace_with(self.origins())
        return record("item", IMPLEMENTATIONS[np.ndarray.item], self, *place)

    def tolist(self) -> Any:
        return [self[at].tolist() for at in range(len(self))] if self.shape else self.item()

    def compress(self: Any, condition: Any, axis: int | None = None) -> Any:
        return np.compress(condition, self, axis)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **kwargs)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *args, **kwargs)

    def view(self, dtype: Any = None) -> Any:
        return record("view", IMPLEMENTATIONS[np.ndarray.view], self, dtype)
