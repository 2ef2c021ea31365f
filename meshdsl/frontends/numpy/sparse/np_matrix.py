"""The `np.matrix` that SciPy's matrix classes give, as for `A.sum(axis=1)`. It can only become an array."""

from typing import Any, NoReturn

from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.dispatch import TracedBase
from meshdsl.frontends.numpy.recording import Origins, refuse

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_OTHERS = ("getitem", "setitem", "iter", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge", "bool", "float")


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

    __array__ = __array_ufunc__ = unsupported

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ != "ravel":
            self.unsupported()
        return function(self.A, *args[1:], **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.unsupported()


for _name in (*_OPERATORS, *(f"r{each}" for each in _OPERATORS), *_OTHERS):
    setattr(TracedNpMatrix, f"__{_name}__", TracedNpMatrix.unsupported)
