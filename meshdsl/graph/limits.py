"""Report the exhaustion of Python's stack, of memory or of isl as an error in the user's program."""

from collections.abc import Iterator
from contextlib import contextmanager

import islpy as isl

from meshdsl.errors import Error, Location


@contextmanager
def reporting_resource_limits(file: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        message = (
            "a chain of calls or of scalar ops is too long for Python's stack. Shorten it, as with a loop."
        )
    except MemoryError:
        message = "there is too little memory to analyse this program. Make its constants smaller."
    except OverflowError:
        message = "a size or a count of iterations doesn't fit 64 bits. Make it smaller."
    except isl.Error as error:
        message = f"the loop bounds and subscripts can't be analysed ({error}). Simplify them."
    except (UnicodeError, RuntimeError) as error:
        # The bindings raise no class of their own for bytes that are no text.
        if isinstance(error, RuntimeError) and "str_from_cstr" not in str(error):
            raise
        message = "a name or a string is not UTF-8. Check its escapes."
    else:
        return
    raise Error(message, Location(file))
