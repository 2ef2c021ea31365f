"""The failures that NumPy and PyTorch raise as a `LinAlgError`. Native code reports only their messages."""

import sys
from functools import cache

import numpy as np

from meshdsl.errors import Error

SINGULAR = "a matrix is singular. Use lstsq or pinv, or add a multiple of the identity"
INDEFINITE = "a matrix is not positive definite, so it has no Cholesky factor. Add a multiple of the identity"
NOT_CONVERGED = "singular values or eigenvalues did not converge. Check that the matrix is finite"


class LinAlgError(Error, np.linalg.LinAlgError):
    pass


def failure_error(message: str) -> Error:
    """What to raise for a run that has failed with this message."""
    if not any(each in message for each in (SINGULAR, INDEFINITE, NOT_CONVERGED)):
        return Error(message)
    torch = sys.modules.get("torch")
    return (_also(torch.linalg.LinAlgError) if torch else LinAlgError)(message)


@cache
def _also(base: type[Exception]) -> type[Error]:
    # Pickle can't find this class by name.
    return type(
        "LinAlgError", (LinAlgError, base), {"__reduce__": lambda self: (failure_error, (str(self),))}
    )
