"""Let SciPy's own matrices meet traced arrays.

They offer no protocol like NumPy's for that. So during a trace their classes have operators that look for a
traced operand first. All that involves none is left to SciPy, as it is in other threads.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from meshdsl.frontends.numpy.dispatch import Function, is_traced, record
from meshdsl.frontends.numpy.sparse.matrices import traced_sparse

_CLASSES = [
    f"{a}_{b}" for a in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok") for b in ("array", "matrix")
]
_METHODS = ("dot", "multiply", "__matmul__", "__rmatmul__", "__mul__", "__rmul__", "__truediv__", "__add__",
            "__radd__", "__sub__", "__rsub__")  # fmt: skip


def is_sparse_class(thing: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return (
        isinstance(thing, type)
        and thing.__name__ in _CLASSES
        and getattr(sparse, thing.__name__, None) is thing
    )


@contextmanager
def patching_sparse() -> Iterator[None]:
    sparse = sys.modules.get("scipy.sparse")
    with ExitStack() as undo:
        for kind in filter(None, (getattr(sparse, each, None) for each in _CLASSES)):
            for name in _METHODS:
                own = vars(kind).get(name)
                setattr(kind, name, _dispatching(name, getattr(kind, name)))
                undo.callback(setattr, kind, name, own) if own else undo.callback(delattr, kind, name)
        yield


def _dispatching(name: str, plain: Function) -> Function:
    @wraps(plain)
    def method(matrix: Any, other: Any) -> Any:
        if not is_traced((other, vars(matrix).get("data"))):
            return plain(matrix, other)
        return record(f"sparse.{name.strip('_')}", lambda: getattr(traced_sparse(matrix), name)(other))

    return method
