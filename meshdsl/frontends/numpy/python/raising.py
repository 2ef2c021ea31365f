"""A `raise`, an `assert` or an exit that depends on data stops the run, with the exception's message."""

import dis
from traceback import walk_tb

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy.placeholders import readable
from meshdsl.frontends.numpy.recording import recording_call
from meshdsl.frontends.python_code import OWN_FILES
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.ir import AssertOp


def is_raised_by_user(error: BaseException) -> bool:
    """By a `raise` or an exit of theirs. Any other exception may come from the tracing."""
    if isinstance(error, SystemExit):
        return True
    step = error.__traceback__
    assert step
    while step.tb_next:
        step = step.tb_next
    code = step.tb_frame.f_code
    is_raise = dis.opname[code.co_code[step.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and not isinstance(error, Error) and not code.co_filename.startswith(OWN_FILES)


def stop_unless(condition: Scalar, error: BaseException) -> None:
    places = [Location(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    where = next((each for each in reversed(places) if not each.file.startswith(OWN_FILES)), places[-1])
    with recording_call("raise", where):
        AssertOp(condition, ": ".join(filter(None, (type(error).__name__, readable(str(error))))))
