"""A `raise` or an `assert` that depends on data stops the run, with the exception's message."""

import dis
from types import TracebackType

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy.placeholders import readable
from meshdsl.frontends.numpy.recording import recording_call
from meshdsl.frontends.python_code import OWN_FILES
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.ir import AssertOp


def _source(error: BaseException) -> TracebackType:
    step = error.__traceback__
    assert step
    while step.tb_next:
        step = step.tb_next
    return step


def is_raised_by_user(error: Exception) -> bool:
    """By a `raise` of theirs. Any other exception may come from the tracing."""
    step = _source(error)
    code = step.tb_frame.f_code
    is_raise = dis.opname[code.co_code[step.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and not isinstance(error, Error) and not code.co_filename.startswith(OWN_FILES)


def stop_unless(condition: Scalar, error: Exception) -> None:
    step = _source(error)
    with recording_call("raise", Location(step.tb_frame.f_code.co_filename, step.tb_lineno)):
        AssertOp(condition, ": ".join(filter(None, (type(error).__name__, readable(str(error))))))
