"""The `np.matrix` that SciPy's matrix classes give, as for `A.sum(axis=1)`.

Only what it does like an array can be traced: its `*` and `**` are products, and it never loses a dimension.
"""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.dispatch import TracedBase
from meshdsl.frontends.numpy.recording import Origins, refuse

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
_REFUSED_OPERATORS = ("floordiv", "mod", "pow", "matmul", "and", "or")
_OTHERS = ("getitem", "setitem", "iter", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge", "bool", "float")
_REDUCTIONS = ("max", "min", "sum", "mean")


class TracedNpMatrix(TracedBase):
    def __init__(self, array: Traced) -> None:
        self.A, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, 2

    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: TracedNpMatrix(self.A.T))

    def flatten(self) -> "TracedNpMatrix":
        return TracedNpMatrix(self.A.flatten()[None])

    def origins(self) -> Origins:
        return self.A.origins()

    def as_array(self) -> Traced:
        return self.A

    def unsupported(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            "this computes with an np.matrix, whose rules a program doesn't follow. Put np.asarray() around "
            "it, or use SciPy's arrays, such as csr_array.",
            self.origins(),
        )

    __array__ = unsupported

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> "TracedNpMatrix":
        """An array's `*` arrives as `multiply`, though it is a matrix product."""
        operands = list(map(as_elements, inputs))
        is_product = ufunc.signature or (ufunc is np.multiply and all(map(np.ndim, operands)))
        if method != "__call__" or kwargs or ufunc.nout > 1 or is_product or max(map(np.ndim, operands)) > 2:
            self.unsupported()
        if type(result := ufunc(*operands)) is not Traced:
            self.unsupported()
        return TracedNpMatrix(result)

    def _reduced(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.unsupported() if args or kwargs else getattr(self.A, name)()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ != "ravel" and (function.__name__ not in _REDUCTIONS or args[1:] or kwargs):
            self.unsupported()
        return function(self.A, *args[1:], **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._reduced, name) if name in _REDUCTIONS else self.unsupported()


def as_elements(operand: Any) -> Any:
    """For an elementwise op, to which an `np.matrix` is an array."""
    return operand.A if type(operand) is TracedNpMatrix else operand


for _name, _ufunc in _ARITHMETIC.items():
    setattr(TracedNpMatrix, f"__{_name}__", lambda self, other, ufunc=_ufunc: ufunc(self, other))
    setattr(TracedNpMatrix, f"__r{_name}__", lambda self, other, ufunc=_ufunc: ufunc(other, self))
    setattr(TracedNpMatrix, f"__i{_name}__", TracedNpMatrix.unsupported)
for _name in (*_REFUSED_OPERATORS, *(f"r{each}" for each in _REFUSED_OPERATORS), *_OTHERS):
    setattr(TracedNpMatrix, f"__{_name}__", TracedNpMatrix.unsupported)
