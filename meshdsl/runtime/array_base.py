"""What all arrays that lie on ranks have in common, whether or not this process is one of those ranks."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.runtime.job import JobBuffer

_WITHOUT_CONTENTS = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)


class ArrayOnRanks:
    """It has a shape and a type. NumPy's functions and Python's operators refuse its contents."""

    __slots__ = ("__weakref__", "buffer")
    buffer: JobBuffer
    _WAYS_TO_CONTENTS: str

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole array."""
        return self.buffer.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self.buffer.dtype

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _WITHOUT_CONTENTS:
            self._refuse_contents()
        placeholders = (
            np.broadcast_to(np.empty((), each.dtype), each.shape) if isinstance(each, ArrayOnRanks) else each
            for each in args
        )
        return function(*placeholders, **kwargs)

    def _refuse_contents(self, *_: object, **__: object) -> NoReturn:
        """Gathering unasked would hang a job in which only some ranks get here."""
        raise Error(
            f'"{self.buffer.name}" is distributed, so NumPy and Python can\'t compute with it. '
            + self._WAYS_TO_CONTENTS,
            caller(),
        )

    def __reduce__(self) -> NoReturn:
        raise Error(f"A distributed array can't be copied or pickled. {self._WAYS_TO_CONTENTS}", caller())


_ARITHMETIC = ["add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow"]
_ARITHMETIC += ["lshift", "rshift", "and", "or", "xor"]
for _name in (
    *("array", "array_ufunc", "bool", "int", "float", "complex", "iter", "contains", "getitem", "setitem"),
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "round"),
    *_ARITHMETIC,
    *(f"r{each}" for each in _ARITHMETIC),
):
    setattr(ArrayOnRanks, f"__{_name}__", ArrayOnRanks._refuse_contents)
